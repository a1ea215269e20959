"""Runs many training runs and scores them, resumably. Sweeps and benchmarks share it."""
