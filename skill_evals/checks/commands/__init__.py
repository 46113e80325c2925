"""The comparison of commands by meaning. All knowledge about specific programs is in text/programs.toml."""
