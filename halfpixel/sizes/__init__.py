"""The numbers that a model works out from its inputs' lengths, and what holds for them over the declared ranges."""
