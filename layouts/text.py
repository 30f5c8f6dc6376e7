"""Text from a user's files, made safe to show."""


def printable(text: str) -> str:
    """`text` with every character that a terminal would obey or hide written as its escape.

    Those are the control characters (line breaks and ESC among them), the marks that turn the
    direction of writing, and lone surrogates. Letters of any script stay as they are.
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
