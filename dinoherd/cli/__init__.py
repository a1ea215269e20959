"""The command line. Each command is a module with `add_arguments` and `run_command`; its docstring is its help."""
