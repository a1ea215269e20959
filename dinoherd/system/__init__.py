"""Processes, locks, atomic files and resource limits."""
