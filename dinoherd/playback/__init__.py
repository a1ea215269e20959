"""Real-time play in a web page, and video rendering."""
