"""Runs in object storage. Only `client` imports the packages of the `storage` extra, and only when it connects."""
