"""Run both sides, compare them, find the cause, and write reports."""
