"""Hyperparameter sweeps: grids and searches over ordinary training runs."""
