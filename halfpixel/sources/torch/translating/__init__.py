"""Write a trace as an ONNX graph."""
