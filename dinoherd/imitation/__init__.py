"""Imitation learning: recording, screenshot import and behavior cloning."""
