"""The messages, tables and timelines that several renderers share."""
