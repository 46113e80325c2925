"""Conversion of files to cases. No later layer depends on the format that a case came from."""
