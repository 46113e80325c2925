"""The reader for the suites of `claude plugin eval`."""
