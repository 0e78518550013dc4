"""Load a source, plan each resize, emit ONNX, and build engines."""
