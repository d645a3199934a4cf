"""Replacing personal data in text: the interface, its settings and the built-in redactor."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from aggregator._errors import AggregatorError, ConfigError, InputError
from aggregator.config.redaction import RedactionSettings, is_installed

if TYPE_CHECKING:
    from aggregator.privacy.presidio import Finder, Finding

MAX_CHARACTERS = 100_000
STANDARD_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm", "en_core_web_trf")
_LONGEST_KIND = 40
_MOST_NAMES_KEPT = 1024


@runtime_checkable
class Redactor(Protocol):
    """Replaces personal data in text. It is called on a worker thread."""

    def redact(self, text: str) -> tuple[str, Sequence[str]]:
        """Return the new text, and the kind of each replacement, such as "EMAIL_ADDRESS"."""


class FieldRedactor:
    """Any redactor, as the filter calls it. No error of this class quotes the text."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        # Most items repeat the names of their fields, and a model takes milliseconds for each.
        self.redact_name = lru_cache(_MOST_NAMES_KEPT)(self.redact)

    def redact(self, text: str, path: Sequence[str] = ()) -> tuple[str, Sequence[str]]:
        """`path` names the fields that the text is in. Only the built-in redactor reads it."""
        if isinstance(self._redactor, _PresidioRedactor):
            return self._redactor.redact(text, path)
        try:
            return _checked(self._redactor.redact(text))
        except Exception as error:
            problem = type(error).__name__
        raise AggregatorError(f"redacting the item raised {problem}")


def _checked(returned: object) -> tuple[str, list[str]]:
    # Insist on a tuple, since a string of two letters would also unpack into two.
    if not isinstance(returned, tuple):
        raise TypeError
    redacted, kinds = returned
    if not isinstance(redacted, str) or isinstance(kinds, str):
        raise TypeError
    return redacted, [str(kind)[:_LONGEST_KIND] for kind in kinds]


def make_redactor(settings: RedactionSettings) -> Redactor:
    """Load the built-in redactor. That takes seconds, so the settings are checked first."""
    if find_spec("presidio_analyzer") is None:
        raise ConfigError("`redact` needs Presidio; install the `redact` extra")
    from phonenumbers import SUPPORTED_REGIONS

    for region in settings.phone_regions:
        if region not in SUPPORTED_REGIONS:
            raise ConfigError(
                f"redaction.phone_regions: {region!r} is not a country's code, such as 'GB' or 'DE'"
            )
    model = _choose_model(settings.model)
    from aggregator.privacy.presidio import Finder

    return _PresidioRedactor(Finder(settings.patterns, settings.phone_regions, model))


def _choose_model(model: str | Literal[False] | None) -> str | None:
    if model is False:
        return None
    if model is None:
        for standard in STANDARD_MODELS:
            if is_installed(standard):
                return standard
        # The small model leaves in about a quarter of the names in benchmarks/redaction.py.
        raise ConfigError(
            "`redact` needs a spaCy model to find people's names, and none is installed; run "
            "`python -m spacy download en_core_web_lg`, or set `model = false` in [redaction] "
            "to leave names and places in"
        )
    if not is_installed(model) and not Path(model, "config.cfg").is_file():
        raise ConfigError(
            f"redaction.model: {model!r} is neither an installed spaCy model nor a folder that "
            "holds one; install it, or set `model = false` to leave names and places in"
        )
    return model


class _PresidioRedactor:
    def __init__(self, finder: "Finder") -> None:
        self._finder = finder

    def redact(self, text: str, path: Sequence[str] = ()) -> tuple[str, Sequence[str]]:
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"a text of {len(text):,} characters is too long to redact; "
                f"split it into parts of at most {MAX_CHARACTERS:,}"
            )
        try:
            return _replace(text, self._finder.find(text, path))
        except TimeoutError:
            problem = "took too long; shorten the text, or simplify redaction.patterns"
        except Exception as error:
            problem = f"failed ({type(error).__name__}); check that the text is valid Unicode"
        # Raised outside the handler: a library's error may hold the text.
        raise AggregatorError(f"redaction {problem}")


def _replace(text: str, findings: Iterable["Finding"]) -> tuple[str, list[str]]:
    """Findings that overlap become one replacement, named after the longest, or else the first."""
    pieces: list[str] = []
    kinds: list[str] = []
    done = longest = 0
    for start, end, kind in sorted(findings, key=lambda finding: finding.start):
        if start >= done:
            pieces.append(text[done:start])
            kinds.append(kind)
            longest = end - start
        elif end - start > longest:
            kinds[-1], longest = kind, end - start
        done = max(done, end)
    replaced = "".join(f"{piece}<{kind}>" for piece, kind in zip(pieces, kinds, strict=True))
    return replaced + text[done:], kinds
