"""Compare what the two sides compute: the outputs, and the layers on the way to them."""
