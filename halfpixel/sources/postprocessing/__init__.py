"""The steps behind a network, which make its outputs an answer in the raw image's pixels."""
