"""Run a copy of the user's model, always from the same state."""
