"""The mathematics of a resize, in no framework's terms: sizes, coordinates, kernels and tables."""
