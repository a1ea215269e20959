"""Run status and HTML reports."""
