"""Confinement of the programs that `--allow-exec` permits."""
