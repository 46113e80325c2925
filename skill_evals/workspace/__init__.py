"""The working directory of an episode: its setup, change tracking and removal."""
