"""Envs that run in Chromium."""
