"""ONNX Runtime and TensorRT: what each accepts, and one interface that runs a model on any of them."""
