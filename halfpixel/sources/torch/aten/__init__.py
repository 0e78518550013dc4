"""Expand one call into the ATen operators that onnxscript translates, with a formula for each length."""
