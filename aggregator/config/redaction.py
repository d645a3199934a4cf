"""The settings of the built-in redactor."""

import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from aggregator._validation import Validated


class RedactionSettings(Validated):
    """The `[redaction]` table."""

    patterns: dict[str, str] = Field(default_factory=dict, repr=False)
    """Further kinds of data to replace, as `{KIND: regular expression}`."""
    model: str | Literal[False] | None = None
    """The spaCy model that finds names, as a name or a folder, or `false` for none. By default, a
    standard English model is used, and it is an error if none is installed.
    """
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
        if not self.model or is_installed(self.model):
            return self
        return self.model_copy(update={"model": str(folder / Path(self.model).expanduser())})


def is_installed(package: str) -> bool:
    try:
        distribution(package)
    except PackageNotFoundError:
        return False
    return True
