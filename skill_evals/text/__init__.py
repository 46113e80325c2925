"""Pure functions that parse and format text, shared by the layers above."""
