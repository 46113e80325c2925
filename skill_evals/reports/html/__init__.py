"""The HTML report, the history page, and the server of `skill-eval view`."""
