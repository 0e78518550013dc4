"""The steps of a conversion, one onnx-ir pass a file."""
