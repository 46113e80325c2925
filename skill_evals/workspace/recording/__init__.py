"""The conversion of trace events and shim calls into evidence about the agent's commands."""
