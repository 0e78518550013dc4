"""Pair the two sides' resizes, probe them, and say how they differ."""
