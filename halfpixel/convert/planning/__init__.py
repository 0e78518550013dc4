"""Choose the form of each resize by comparing tables."""
