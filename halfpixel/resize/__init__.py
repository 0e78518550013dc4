"""The neutral description of a resize: shapes, sizes, coordinates, kernels and tables."""
