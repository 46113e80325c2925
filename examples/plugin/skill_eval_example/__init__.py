"""An example plugin for skill-eval."""
