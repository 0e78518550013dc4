"""Write a source's stages as nodes: the preprocessing in front of its network, and the postprocessing behind it."""
