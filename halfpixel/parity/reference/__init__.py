"""The source's side of a check, live or recorded."""
