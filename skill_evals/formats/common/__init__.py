"""Reading logic that several formats share."""
