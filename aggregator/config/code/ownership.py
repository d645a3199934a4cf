"""What is no part of a user's own function: libraries, and keys."""

import re
import sysconfig
from pathlib import Path

_LIBRARIES = [Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2]]
_KEY = re.compile(
    r"(\w+_)?(api_?key|password|secret|(access|api|auth|hf)_token)|token", re.IGNORECASE
)


def is_library(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARIES))


def is_key(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(_KEY.fullmatch(name))
