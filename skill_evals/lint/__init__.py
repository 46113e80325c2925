"""Static analysis of suites for the `check` command. No agent is called."""
