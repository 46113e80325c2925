"""The `evals.json` family of formats."""
