"""Tell an observer what a model computes as it really runs."""
