"""The closed network of a sandboxed trial."""
