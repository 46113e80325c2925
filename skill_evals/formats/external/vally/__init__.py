"""The reader for Vally suites."""
