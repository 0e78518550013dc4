"""The release, in a module of its own so that the package's parts needn't import its root."""

__version__ = "0.1.0"
