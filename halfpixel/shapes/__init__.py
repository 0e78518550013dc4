"""Element types, dimensions, the notations that write them, and the declaration of a model's inputs."""
