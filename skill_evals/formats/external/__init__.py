"""Readers for the suite formats of other tools."""
