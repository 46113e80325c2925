"""Renderers that convert a run to terminal text, JSON, JUnit XML, Markdown and HTML."""
