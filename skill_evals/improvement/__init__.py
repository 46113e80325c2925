"""The `improve` command: proposes edits from a benchmark run and tests whether they help."""
