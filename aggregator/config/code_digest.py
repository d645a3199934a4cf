"""Tell whether a provider's function has changed, from one process to the next.

Only the user's own code counts, and only what the function can reach. Libraries, and any data that
the code reads from files or from the environment, are not seen.
"""

import ast
import dis
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_SECRET = re.compile("api_?key|password|secret", re.IGNORECASE)
_PLAIN = (str, bytes, int, float, type(None))
_CHANGES_A_CONTAINER = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "clear"}
_MOST_NESTED = 16
_EVERYTHING = "*"

_known: dict[str, tuple[object, str]] = {}
"""A loaded module keeps its digest, since editing its file doesn't change the code that runs."""


def code_digest(function: Callable[..., Any], import_path: str | None) -> str:
    """The source also shows how an object was made, so prefer it where a path leads to it."""
    module_name, _, name = (import_path or "").partition(":")
    if not name:
        module_name, _, name = module_name.rpartition(".")
    module = sys.modules.get(module_name)
    if module is None or not str(getattr(module, "__file__", "")).endswith(".py"):
        return _digest(_describe(function, {}))
    path = f"{module_name}:{name}"
    if path not in _known or _known[path][0] is not module.__spec__:
        source = _Source(module)
        source.follow(module_name, name.partition(".")[0])
        parts = [name, *source.statements()] if source.found else _describe(function, {})
        _known[path] = module.__spec__, _digest(parts)
    return _known[path][1]


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class _Source:
    """Collects the top-level statements that a name depends on, in the user's own modules."""

    def __init__(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        self._root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
        # An installed package lies among libraries.
        is_installed = self._root.name in ("site-packages", "dist-packages")
        self._package = module.__name__.partition(".")[0] if is_installed else None
        self._modules: dict[str, tuple[str, list[ast.stmt]]] = {}
        self._followed: set[tuple[str, str]] = set()
        self.found: dict[tuple[str, int], ast.stmt] = {}

    def statements(self) -> list[str]:
        return [ast.unparse(self.found[place]) for place in sorted(self.found)]

    def follow(self, module: str, name: str) -> None:
        wanted = [(module, name)]
        while wanted:
            if (next_one := wanted.pop()) not in self._followed:
                self._followed.add(next_one)
                wanted += self._collect(*next_one)

    def _collect(self, module: str, name: str) -> Iterator[tuple[str, str]]:
        """Note the statements that define the name, and yield the names that they use."""
        package, statements = self._read(module)
        for number, statement in enumerate(statements):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                yield from _imported(statement, package, name)
            elif name == _EVERYTHING or name in _defined_by(statement):
                self.found[module, number] = statement
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and not _SECRET.search(node.id):
                        yield module, node.id
                    elif isinstance(node, ast.Import | ast.ImportFrom):
                        yield from _imported(node, package, _EVERYTHING)

    def _read(self, module: str) -> tuple[str, list[ast.stmt]]:
        """Return the module's package and its statements. A library has none."""
        if module not in self._modules:
            self._modules[module] = "", []
            place = self._root.joinpath(*module.split("."))
            files = {module.rpartition(".")[0]: Path(f"{place}.py"), module: place / "__init__.py"}
            is_own = self._package in (None, module.partition(".")[0])
            for package, file in files.items() if is_own else ():
                with suppress(OSError, SyntaxError, ValueError):
                    body = ast.parse(file.read_bytes()).body
                    self._modules[module] = package, [x for x in body if not _is_main_guard(x)]
        return self._modules[module]


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def _defined_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement sets or changes, as in `RULES["x"] = 1` or `net.eval()`."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Expr | ast.Attribute | ast.Subscript | ast.Call):
                node = node.func if isinstance(node, ast.Call) else node.value
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _imported(
    statement: ast.Import | ast.ImportFrom, package: str, name: str
) -> Iterator[tuple[str, str]]:
    """Yield each module and name that the statement may have taken `name` from."""
    for alias in statement.names:
        is_wanted = name in (_EVERYTHING, (alias.asname or alias.name).partition(".")[0])
        if isinstance(statement, ast.Import):
            if is_wanted:
                yield alias.name, _EVERYTHING
            continue
        above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
        module = ".".join(filter(None, [above, statement.module]))
        if alias.name == "*":
            yield module, name
        elif is_wanted:
            yield module, alias.name
            yield f"{module}.{alias.name}", _EVERYTHING


def _describe(value: Any, visited: dict[int, object], depth: int = 0) -> object:
    """Spell out a live function, with the plain values that it was given."""
    if isinstance(value, _PLAIN):
        return value
    if id(value) in visited or depth > _MOST_NESTED:
        return None
    if callable(value):
        visited[id(value)] = value  # Holding it keeps its id from going to another object.
    describe = partial(_describe, visited=visited, depth=depth + 1)
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(describe(each)) for each in value)
    return [describe(each) for each in _parts_of(value)]


def _parts_of(value: Any) -> list[Any]:
    match value:
        case dict():
            return [part for pair in value.items() for part in pair]
        case re.Pattern():
            return [value.pattern, value.flags]
        case partial():
            return [value.func, value.args, value.keywords]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _inputs(value)]
        case MethodType():
            return [value.__func__, _inputs(value.__func__, value.__self__)]
    if callable(value) and isinstance(value.__call__, MethodType):
        return [value.__call__]
    return [getattr(value, "__qualname__", type(value).__qualname__)]


def _inputs(function: Any, owner: object = None) -> dict[str, object]:
    """Return the variables that the function reads, or else the attributes of its `owner`.

    What it also writes, such as a counter or a list of calls, is its state and not its definition.
    """
    if not isinstance(function, FunctionType):
        return {}
    steps = list(_instructions(function.__code__))
    read = dict.fromkeys(step.argval for step in steps if step.opname.startswith("LOAD_"))
    written = {step.argval for step in steps if step.opname.startswith("STORE_")}
    has_state = not _CHANGES_A_CONTAINER.isdisjoint(read) or any(
        step.opname == "STORE_SUBSCR" for step in steps
    )
    values = function.__globals__ | _closure(function)
    if owner is not None:
        values = vars(type(owner)) | getattr(owner, "__dict__", {})
    inputs = {}
    for name in read:
        if not isinstance(name, str) or name not in values or name in written:
            continue
        value = values[name]
        is_state = has_state and isinstance(value, list | dict | set)
        is_library = "site-packages" in getattr(getattr(value, "__code__", None), "co_filename", "")
        if not (is_state or is_library or _SECRET.search(name)):
            inputs[name] = value
    return inputs


def _closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "LOAD_CONST")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
