"""Spell out a function that was given as an object: its code, and the values that it reads."""

import dis
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from aggregator.config.code.ownership import is_key, is_library

_PLAIN = (str, bytes, int, float, type(None))
_CHANGES_A_CONTAINER = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "clear"}
_MOST_NESTED = 24


def describe(value: Any, visited: dict[int, object] | None = None, depth: int = 0) -> object:
    visited = {} if visited is None else visited
    if isinstance(value, _PLAIN):
        return value
    if id(value) in visited or depth > _MOST_NESTED:
        return None
    if not isinstance(value, tuple | frozenset):
        visited[id(value)] = value  # Holding it keeps its id from going to another object.
    parts = [describe(each, visited, depth + 1) for each in _parts_of(value)]
    return sorted(map(ascii, parts)) if isinstance(value, set | frozenset) else parts


def _parts_of(value: Any) -> list[Any]:
    match value:
        case list() | tuple() | set() | frozenset():
            return list(value)
        case dict():
            return [part for pair in value.items() for part in pair]
        case re.Pattern():
            return [value.pattern, value.flags]
        case partial():
            return [value.func, value.args, value.keywords]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType() if not is_library(value.__code__.co_filename):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _inputs(value)]
        case MethodType():
            return [value.__func__, _attributes(value.__func__, value.__self__), value.__self__]
        case np.ndarray() if not value.dtype.hasobject:
            return [hashlib.sha256(value.tobytes()).digest()]
    return _parts_of_object(value)


def _parts_of_object(value: Any) -> list[Any]:
    parts = [getattr(value, "__qualname__", type(value).__qualname__)]
    if callable(value) and isinstance(value.__call__, MethodType):
        parts.append(value.__call__)
    if "__wrapped__" in (own := getattr(value, "__dict__", {})):
        parts.append(own["__wrapped__"])
    if hasattr(type(value), "get_params"):  # A scikit-learn model keeps what it learnt in public.
        parts.append({name: each for name, each in own.items() if not name.startswith("_")})
    return parts


def _inputs(function: FunctionType) -> dict[str, object]:
    """Return the variables that the function reads, and what it reads of each object among them."""
    variables = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    inputs = _read_by(function, variables)
    return inputs | {f"{name}.": _attributes(function, each) for name, each in inputs.items()}


def _attributes(function: Any, owner: object) -> dict[str, object]:
    if not isinstance(function, FunctionType) or is_library(function.__code__.co_filename):
        return {}
    methods = {
        name: MethodType(each, owner) if isinstance(each, FunctionType) else each
        for kind in reversed(type(owner).__mro__)
        for name, each in vars(kind).items()
    }
    return _read_by(function, methods | dict(getattr(owner, "__dict__", {})))


def _read_by(function: FunctionType, values: dict[str, object]) -> dict[str, object]:
    """What a function also writes, such as a count or a list of calls, is state and is left out."""
    steps = list(_instructions(function.__code__))
    changing = (
        x for x in steps if x.opname == "STORE_SUBSCR" or str(x.argval) in _CHANGES_A_CONTAINER
    )
    # A change starts at the same place in the source as the name of what it changes.
    changed = {_start_of(step) for step in changing}
    loads = [x for x in steps if x.opname.startswith("LOAD_") and isinstance(x.argval, str)]
    state = {step.argval for step in steps if step.opname.startswith("STORE_")}
    containers = (x for x in loads if isinstance(values.get(x.argval), list | dict | set))
    state |= {step.argval for step in containers if _start_of(step) in changed}
    names = (step.argval for step in loads if step.argval in values and step.argval not in state)
    return {name: values[name] for name in names if not is_key(name, values[name])}


def _start_of(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "LOAD_CONST")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
