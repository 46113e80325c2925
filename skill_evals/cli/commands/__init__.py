"""One module for each command. The docstring of its `execute_*` function is the command's help text."""
