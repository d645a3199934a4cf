"""Replacing personal data in text: the interface, its settings and the built-in redactor."""

import re
import threading
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from pydantic import Field, field_validator

from aggregator._errors import AggregatorError, ConfigError, InputError
from aggregator._validation import Validated

if TYPE_CHECKING:
    from aggregator.privacy.presidio import Finder, Finding

MAX_CHARACTERS = 100_000
STANDARD_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm", "en_core_web_trf")


@runtime_checkable
class Redactor(Protocol):
    """Replaces personal data in text. It is called on a worker thread."""

    def redact(self, text: str) -> tuple[str, Sequence[str]]:
        """Return the new text, and the kind of each replacement, such as "EMAIL_ADDRESS"."""


class RedactionSettings(Validated):
    """The `[redaction]` table."""

    patterns: dict[str, str] = Field(default_factory=dict, repr=False)
    """A regular expression for each further kind of data."""
    model: str | Literal[False] | None = None
    """A spaCy model's name or folder. `None` takes a standard one if installed; `False`, none."""
    phone_regions: tuple[str, ...] = ("US", "GB")
    """The countries whose phone numbers are known without their country code."""

    @field_validator("patterns")
    @classmethod
    def _check_patterns(cls, patterns: dict[str, str]) -> dict[str, str]:
        for kind, pattern in patterns.items():
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", kind):
                raise ValueError(
                    "name each kind with letters, digits and underscores, as in "
                    "ORDER_ID = 'ORD-\\d+'"
                )
            try:
                compiled = re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{kind} is not a regular expression ({error})") from None
            if compiled.fullmatch(""):
                raise ValueError(f"{kind} matches empty text; make it require a character")
        return patterns

    @field_validator("model", mode="before")
    @classmethod
    def _check_model(cls, model: object) -> object:
        if model is None or model is False:
            return model
        if not isinstance(model, str | Path) or not str(model).strip():
            raise ValueError("give a spaCy model's name or folder, or false for no model")
        return str(model)

    def relative_to(self, folder: Path) -> "RedactionSettings":
        """Return these settings with a model's path read from `folder`."""
        if not self.model or _is_installed(self.model):
            return self
        return self.model_copy(update={"model": str(folder / Path(self.model).expanduser())})


def make_redactor(settings: RedactionSettings) -> Redactor:
    """Check that everything is installed. The slow loading waits for the first text."""
    if find_spec("presidio_analyzer") is None:
        raise ConfigError("`redact` needs Presidio; install the `redact` extra")
    from phonenumbers import SUPPORTED_REGIONS

    for region in settings.phone_regions:
        if region not in SUPPORTED_REGIONS:
            raise ConfigError(
                f"redaction.phone_regions: {region!r} is not a country's code, such as 'GB' or 'DE'"
            )
    return _PresidioRedactor(settings, _choose_model(settings.model))


def _choose_model(model: str | Literal[False] | None) -> str | None:
    if model is False:
        return None
    if model is None:
        return next(filter(_is_installed, STANDARD_MODELS), None)
    if not _is_installed(model) and not Path(model, "config.cfg").is_file():
        raise ConfigError(
            f"redaction.model: {model!r} is neither an installed spaCy model nor a folder that "
            "holds one; install it, or set `model = false` to leave names and places in"
        )
    return model


def _is_installed(package: str) -> bool:
    try:
        distribution(package)
    except PackageNotFoundError:
        return False
    return True


class _PresidioRedactor:
    def __init__(self, settings: RedactionSettings, model: str | None) -> None:
        self._settings = settings
        self._model = model
        self._finder: Finder | None = None
        self._loading = threading.Lock()

    def redact(self, text: str) -> tuple[str, Sequence[str]]:
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"a text of {len(text):,} characters is too long to redact; "
                f"split it into parts of at most {MAX_CHARACTERS:,}"
            )
        finder = self._load()
        try:
            return _replace(text, finder.find(text))
        except TimeoutError:
            problem = "took too long; shorten the text, or simplify redaction.patterns"
        except Exception as error:
            problem = f"failed ({type(error).__name__}); check that the text is valid Unicode"
        # Raised outside the handler: a library's error may hold the text.
        raise AggregatorError(f"redaction {problem}")

    def _load(self) -> "Finder":
        with self._loading:
            if self._finder is None:
                from aggregator.privacy.presidio import Finder

                self._finder = Finder(
                    self._settings.patterns, self._settings.phone_regions, self._model
                )
            return self._finder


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
