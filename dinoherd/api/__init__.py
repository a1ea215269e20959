"""The Python API. The command line is a thin layer over it.

Each function imports its dependencies when it is called, so that `--help` does not wait for torch.
"""
