"""Write a plan as ONNX nodes."""
