"""Adapters: how to invoke each agent CLI and how to parse its output."""
