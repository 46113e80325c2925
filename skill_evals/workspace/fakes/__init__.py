"""Fake programs and fake MCP servers."""
