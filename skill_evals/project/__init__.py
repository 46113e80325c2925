"""Read access to a project's files: confined to its root, parsed with line numbers, in the work tree or at a ref."""
