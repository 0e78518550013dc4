"""Run the model's Python once, on tensors without values, and record its calls into PyTorch."""
