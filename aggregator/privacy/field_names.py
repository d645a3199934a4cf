"""What the name of a field says about its value."""

import re
from collections.abc import Sequence

# The values of these fields have no layout to go by, so each is replaced whole.
_KINDS = {
    "DATE_OF_BIRTH": r"(\w+ )*"
    r"(dob|d o b|born( on)?|(date|day|year) ?of ?birth|birth ?(date|day|month|year))",
    "STREET_ADDRESS": r"(?!.*\b(e ?mail|ip|ipv \d|mac|web)\b)(\w+ )*"
    r"((address|addresses|addr)( line)?|street( name)?|house (number|no)|post(al)? ?code"
    r"|zip ?(code)?)( \d)?",
    "PERSON": r"(\w+ )*((first|middle|last|full|given|family|maiden) ?name|surname|forename)",
}
_LONGEST_NAME = 60


def as_words(name: str) -> str:
    """Spell `dateOfBirth` or `date_of_birth` as a sentence would."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name[-_LONGEST_NAME:])
    return " ".join(re.findall(r"[^\W_]+", spaced))


def kind_of_field(path: Sequence[str]) -> str | None:
    """Return the kind of data in a field, if its name or that of a field around it tells."""
    for name in path:
        words = as_words(name).lower()
        for kind, pattern in _KINDS.items():
            if re.fullmatch(pattern, words):
                return kind
    return None
