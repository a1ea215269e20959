"""Runs the actors and the learner as supervised Ray workers that exchange chunks through Redis."""
