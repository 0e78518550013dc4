"""Trace each path through the model's branches on sizes, and merge the traces that one graph can serve."""
