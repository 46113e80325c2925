"""Grading: from a case and its captures to a result. It is pure, so the same reply always gets the same verdict."""
