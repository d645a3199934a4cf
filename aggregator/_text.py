"""What a person sees of a text."""

import re
import unicodedata

# Soft hyphens, zero-width characters, direction marks, variation selectors and byte-order marks.
_UNPRINTED = re.compile("[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")


def visible(text: str) -> str:
    """Drop the differences that nobody sees: spacing, composed accents and unprinted marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _UNPRINTED.sub("", text))
    return " ".join(text.split())
