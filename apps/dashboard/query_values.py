"""Reading the values in an address's query string, which can be anything."""

MAX_DIGITS = 9  # so that the number fits an integer column


def whole_number(text: str) -> int | None:
    """Return the number, or None if the text is no number or is too long."""
    if text.isdecimal() and len(text) <= MAX_DIGITS:
        return int(text)
    return None
