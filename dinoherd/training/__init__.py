"""The session and driver of a training run, and the inline launcher."""
