"""ONNX graphs: their files, their values, markers, subgraphs, and the builder that writes nodes."""
