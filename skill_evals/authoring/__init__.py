"""The `init` and `pin` commands, which write case files for the user."""
