"""The diagnosis behind `skill-eval doctor`."""
