"""Somebody else's ONNX file, as a source to repair."""
