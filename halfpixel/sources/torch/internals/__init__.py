"""All that we use of PyTorch's private API, and of its exporter's."""
