"""Losses: pure functions from networks and a batch to a loss, priorities and metrics."""
