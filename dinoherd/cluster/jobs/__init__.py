"""Job submission to a remote Ray cluster through its dashboard."""
