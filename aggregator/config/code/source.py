"""Find the top-level statements that a name depends on, in the user's own modules."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from aggregator.config.code.ownership import is_key, is_library

_EVERYTHING, _EFFECTS = "*", ""
"""These stand for all of a module's names, and for what merely importing it does."""
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom


def statements_behind(module: str, name: str) -> list[str]:
    """Return no statements if the source doesn't show where the name comes from."""
    tracer = _Tracer(module.partition(".")[0])
    tracer.follow(module, name)
    if not tracer.found:
        return []
    tracer.follow(module, _EFFECTS)
    return [ast.unparse(tracer.found[place]) for place in sorted(tracer.found)]


class _Tracer:
    def __init__(self, package: str) -> None:
        self._package = package
        """It counts as the user's own even if it is installed."""
        self._modules: dict[str, tuple[str, list[ast.stmt]]] = {}
        self._followed: set[tuple[str, str]] = set()
        self.found: dict[tuple[str, int], ast.stmt] = {}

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
            if isinstance(statement, _IMPORTS):
                yield from _imported(statement, package, name)
            elif name in (_EVERYTHING, *self._defined_by(statement, module)):
                self.found[module, number] = statement
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name):
                        yield module, node.id
                    elif isinstance(node, _IMPORTS):
                        yield from _imported(node, package, _EVERYTHING)

    def _defined_by(self, statement: ast.stmt, module: str) -> list[str]:
        """A statement that does more than define a name may change anything, so it counts too."""
        if isinstance(statement, _DEFINITIONS):
            declared = (node for node in ast.walk(statement) if isinstance(node, ast.Global))
            names = [statement.name, *(name for node in declared for name in node.names)]
            is_registered = any(self._is_own(each, module) for each in statement.decorator_list)
            return [*names, _EFFECTS] if is_registered else names
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) if is_key(name, value):
                return []
            case ast.Expr(ast.Constant()):
                return []
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                return [name]
        stored = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
        return [_EFFECTS, *(node.id for node in stored if isinstance(node.ctx, ast.Store))]

    def _is_own(self, decorator: ast.expr, module: str) -> bool:
        name = next((x.id for x in ast.walk(decorator) if isinstance(x, ast.Name)), _EFFECTS)
        package, statements = self._read(module)
        imports = (each for each in statements if isinstance(each, _IMPORTS))
        origins = [origin for each in imports for origin, _ in _imported(each, package, name)]
        return not origins or any(self._read(origin)[1] for origin in origins)

    def _read(self, module: str) -> tuple[str, list[ast.stmt]]:
        """Return the module's package and its statements. A library has none."""
        if module not in self._modules:
            self._modules[module] = "", []
            for package, file in self._files_for(module):
                with suppress(OSError, SyntaxError, ValueError):
                    body = ast.parse(file.read_bytes()).body
                    self._modules[module] = package, [x for x in body if not _is_main_guard(x)]
        return self._modules[module]

    def _files_for(self, module: str) -> Iterator[tuple[str, Path]]:
        """Yield where the module may be, each with its package. Nothing is imported."""
        top, *rest = module.split(".")
        try:
            spec = find_spec(top) if top else None
        except (ImportError, ValueError):
            return
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        for place in filter(None, places):
            if top == self._package or not is_library(place):
                path = Path(place.removesuffix(".py"), *rest)
                yield module.rpartition(".")[0], Path(f"{path}.py")
                yield module, path / "__init__.py"


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def _imported(
    statement: ast.Import | ast.ImportFrom, package: str, name: str
) -> Iterator[tuple[str, str]]:
    """Yield each module and name that the statement may have taken `name` from."""
    for alias in statement.names:
        is_wanted = name in (_EVERYTHING, _EFFECTS, (alias.asname or alias.name).partition(".")[0])
        whole = _EFFECTS if name == _EFFECTS else _EVERYTHING
        if isinstance(statement, ast.Import):
            if is_wanted:
                yield alias.name, whole
            continue
        above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
        module = ".".join(filter(None, [above, statement.module]))
        if alias.name == "*" or name == _EFFECTS:
            yield module, name
        elif is_wanted:
            yield module, alias.name
        if is_wanted:
            yield f"{module}.{alias.name}", whole
