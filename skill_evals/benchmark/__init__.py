"""The `bench` command: each case runs in variants that differ only in the target."""
