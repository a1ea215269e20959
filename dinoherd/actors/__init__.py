"""Actors step envs with an exploring policy, and write the experience as chunks."""
