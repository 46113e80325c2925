"""Agents, which run an episode and return its capture."""
