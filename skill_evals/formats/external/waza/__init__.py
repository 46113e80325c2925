"""The readers for waza suites."""
