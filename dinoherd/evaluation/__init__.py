"""Evaluation of a policy on complete episodes."""
