"""Experiments that build on training runs: sweeps, the Atari benchmark and NEAT."""
