"""Text from other people's models, made safe to show."""


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it can't move the cursor, start a line or break XML."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
