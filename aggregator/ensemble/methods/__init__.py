"""The ways to combine answers. Every module here that defines `METHOD` adds one."""

import pkgutil
from dataclasses import replace
from importlib import import_module

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.ensemble.methods.aligned import Aligned
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.methods.sml import Spectral

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
_FOUND: list[Method] = [module.METHOD for module in _MODULES if hasattr(module, "METHOD")]
METHODS = {method.name: method for method in sorted(_FOUND, key=lambda method: method.position)}


def find_method(name: str, *, ordinal: bool = False) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise ConfigError(f"method {name!r} is unknown; {suggest(name, METHODS)}", setting="method")
    method = METHODS[name]
    if not ordinal:
        return method
    return Aligned.like(method) if isinstance(method, Spectral) else replace(method, ordinal=True)
