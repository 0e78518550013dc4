"""Build engines, in one way for TensorRT 10, 11 and TensorRT-RTX."""
