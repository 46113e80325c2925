"""The records that every layer shares. This package does no I/O."""
