"""Subprocess control: timeouts, bounded output, and cleanup of orphaned processes."""
