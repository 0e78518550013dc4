"""An image pipeline in front of a model."""
