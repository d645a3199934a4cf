"""What a person sees of a text."""

import re
import unicodedata

# Soft hyphens, zero-width characters, direction marks, variation selectors and byte-order marks.
_UNPRINTED = re.compile("[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
# Ligatures, and wide or narrow letters. NFKC on the whole text would also turn x² into x2.
_RESHAPED = re.compile("[\ufb00-\ufb06\uff01-\uffee]+")


def visible(text: str) -> str:
    """Drop the differences that nobody sees: spacing, the Unicode form and unprinted marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _UNPRINTED.sub("", text))
        text = _RESHAPED.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    return " ".join(text.split())
