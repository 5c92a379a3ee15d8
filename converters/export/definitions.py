"""Copies into model.py the source of the layers' classes, and of the functions and constants that those use."""

import ast
import inspect
import symtable
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from torch import nn

_PACKAGE = "converters"
_TEMPLATE_NAMES = ("Model", "load", "loss", "INPUT_SHAPES", "PREPROCESSING", "LOSS_WEIGHTS")
_TEMPLATE_IMPORTS = (
    "from pathlib import Path",
    "from safetensors.torch import load_model",
    "from torch import Tensor",
    "from torch import nn",
)


class Definitions:
    """Collects imports and top-level statements. A definition that cannot be copied raises ValueError."""

    def __init__(self) -> None:
        self.imports = set(_TEMPLATE_IMPORTS)
        self.statements: list[str] = []  # each after those that it uses
        self._bindings: dict[str, object] = dict.fromkeys(_TEMPLATE_NAMES)

    def name_of(self, definition: Any) -> str:
        name = definition.__qualname__
        if getattr(nn, name, None) is definition:
            return f"nn.{name}"
        module = sys.modules.get(definition.__module__)
        if module is None or getattr(module, name, None) is not definition:
            raise ValueError(f"{name} is not defined at the top level of a module")
        self._add(module, name)
        return name

    def import_lines(self) -> list[str]:
        """The import statements, merged and sorted, with the standard library's first."""
        members: dict[str, list[str]] = {}
        for line in sorted(self.imports):
            head, _, member = line.rpartition("import ") if line.startswith("from") else (line, "", "")
            members.setdefault(head, []).append(member)
        lines = [f"{head}import {', '.join(names)}" if all(names) else head for head, names in members.items()]
        lines.sort(key=lambda line: line.startswith("from"))
        standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
        return [*standard, "", *(line for line in lines if line not in standard)]

    def _add(self, module: ModuleType, name: str) -> None:
        if name not in vars(module):
            return  # a built-in
        value = vars(module)[name]
        if name in self._bindings:
            if self._bindings[name] is not value:
                raise ValueError(f"two definitions are named {name}; rename the one in {module.__name__}")
            return
        if name not in _top_level(module):
            raise ValueError(f"{name} is not defined by a plain statement of {module.__name__}")
        statement, text = _top_level(module)[name]
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._add_import(module, name, statement)
            return
        self._bindings[name] = value
        if text is None:
            raise ValueError(f"{name} imports from {_PACKAGE} as it runs")
        for used in _globals_of(symtable.symtable(text, name, "exec")):
            self._add(module, used)
        self.statements.append(text)

    def _add_import(self, module: ModuleType, name: str, statement: ast.Import | ast.ImportFrom) -> None:
        alias = next(alias for alias in statement.names if _bound_name(alias) == name)
        origin = statement.module or "" if isinstance(statement, ast.ImportFrom) else alias.name
        level = getattr(statement, "level", 0)
        if level:
            origin = ".".join(filter(None, [(module.__package__ or "").rsplit(".", level - 1)[0], origin]))
        if origin.partition(".")[0] not in (_PACKAGE, module.__name__.partition(".")[0]):
            self.imports.add(f"from {origin} " * isinstance(statement, ast.ImportFrom) + f"import {ast.unparse(alias)}")
            self._bindings[name] = vars(module)[name]
        elif isinstance(vars(module)[name], ModuleType) or alias.asname:
            raise ValueError(f"it uses {name} of {origin}; import the definitions themselves, under their own names")
        else:
            self._add(sys.modules[origin], name)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@cache
def _top_level(module: ModuleType) -> dict[str, tuple[ast.stmt, str | None]]:
    """Find the statement that binds each name, with its text, or None for one that imports from this package."""
    try:
        source = inspect.getsource(module)
    except (OSError, TypeError):
        raise ValueError(f"the source of {module.__name__} is not in a file") from None
    lines, found = source.split("\n"), {}
    for statement in ast.parse(source).body:
        first = min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))
        text = "\n".join(lines[first - 1 : statement.end_lineno])
        origins = (node.module or "" for node in ast.walk(statement) if isinstance(node, ast.ImportFrom))
        standalone = all(origin.partition(".")[0] != _PACKAGE for origin in origins)
        found.update(dict.fromkeys(_bound_names(statement), (statement, text if standalone else None)))
    return found


def _bound_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [_bound_name(alias) for alias in aliases]
    return []


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global() and not symbol.get_name().startswith("__"):
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_of(inner)
