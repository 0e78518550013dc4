"""Published architectures, converted beside both of PyTorch's own exporters. `make zoo` writes docs/models.md."""
