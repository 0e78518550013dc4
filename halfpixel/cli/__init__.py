"""The command line: parse, call the API, print. Nothing heavy is imported until a command runs."""

from halfpixel.cli.commands import main

__all__ = ["main"]
