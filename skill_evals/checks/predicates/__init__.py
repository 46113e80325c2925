"""The built-in checks that a file selects by `type`.

The docstring of each class that has a `type`, and each `Meta` description, appears in assertions.schema.json.
"""
