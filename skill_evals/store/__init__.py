"""On-disk storage of runs, cached replies and marks."""
