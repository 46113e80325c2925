"""Statistics and comparisons computed from finished runs."""
