"""A class that a program passes, as a name that a config can hold and a run can keep.

A script or a notebook cannot be imported again, so its class is written to a file of its own, with
the definitions, imports and constants that it uses. That file is then what is trained.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from spirit.config.plugins import SCRIPT_FOLDER
from spirit.errors import InputError


def name_of(kind: type) -> str:
    """Return `FILE.py:Class` or `package.module:Class`."""
    module = sys.modules.get(kind.__module__)
    if module and kind.__module__ != "__main__" and getattr(module, kind.__name__, None) is kind:
        source = kind.__module__ if module.__package__ else module.__file__
        return f"{source}:{kind.__name__}"
    text = _Extract(kind).text()
    folder = Path(_scratch().name, hashlib.sha256(text.encode()).hexdigest()[:16])
    folder.mkdir(exist_ok=True)
    (file := folder / f"{kind.__name__}.py").write_text(text, encoding="utf-8")
    return f"{file}:{kind.__name__}"


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=SCRIPT_FOLDER)


class _Extract:
    """The statements that make one class, each after those that it needs."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.namespace = _scope(kind)
        # IPython keeps its cells in `In`.
        texts = self.namespace.get("In") or [_text_of(self.namespace.get("__file__", ""))]
        self.nodes = [node for text in texts for node in _nodes(text)]
        self.statements: list[str] = []
        self.done: set[str] = set()

    def text(self) -> str:
        name = self.kind.__name__
        self._add(name, self.kind)
        # They may have been set since the class was defined.
        settings = {key: value for key, value in vars(self.kind).items() if key[0] != "_"}
        self.statements += [f"{name}.{k} = {v!r}" for k, v in settings.items() if _is_literal(v)]
        return "\n\n".join(["from __future__ import annotations", *self.statements]) + "\n"

    def _add(self, name: str, value: Any) -> None:
        if name in self.done:
            return
        self.done.add(name)
        is_definition = inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))
        if is_definition and getattr(value, "__module__", None) == self.kind.__module__:
            source, scope = ast.unparse(self._definition(value)), _scope(value)
            for used in sorted(set(_globals_in(symtable.symtable(source, name, "exec")))):
                if used in scope and not used.startswith("__"):
                    self._add(used, scope[used])
            self.statements.append(source)
            if name != value.__name__:
                self.statements.append(f"{name} = {value.__name__}")
        elif _is_literal(value):
            self.statements.append(f"{name} = {value!r}")
        elif imports := list(dict.fromkeys(self._imports_of(name))):
            self.statements += imports
        else:
            raise self._refusal(f"it uses the variable {name}, of type {type(value).__name__}")

    def _definition(self, value: Any) -> ast.AST:
        """Find a definition by the line of one of its functions, or else take the latest."""
        nodes, line = self.nodes, None
        if function := next(_functions(value), None):
            code = function.__code__
            nodes, line = _nodes(_text_of(code.co_filename)), code.co_firstlineno
        for node in reversed(nodes):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                first = min(part.lineno for part in [node, *node.decorator_list])
                if line is None or first <= line <= (node.end_lineno or line):
                    return node
        raise self._refusal(f"the source of {value.__name__} cannot be found")

    def _imports_of(self, name: str) -> Iterator[str]:
        """Yield the latest import that binds a name, and those of a package's modules."""
        for node in reversed(self.nodes):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if (alias.asname or alias.name.partition(".")[0]) == name:
                        single = copy(node)
                        single.names = [alias]
                        yield ast.unparse(single)
                        if alias.asname or isinstance(node, ast.ImportFrom):
                            return

    def _refusal(self, cause: str) -> InputError:
        name = self.kind.__name__
        return InputError(
            f"{name}: cannot be saved with the run, since {cause}. A class from a script or "
            "notebook may use imports, functions, classes and plain constants. Or put it in a "
            f"file, and name it as my_idea.py:{name}"
        )


def _functions(value: Any) -> Iterator[Any]:
    """Yield a function, or a class's methods but for those that a decorator has generated."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        function = inspect.unwrap(member)
        is_own = inspect.isfunction(function) and function.__module__ == value.__module__
        if is_own and function.__code__.co_filename != "<string>":
            yield function


def _scope(value: Any) -> dict[str, Any]:
    """Return the variables that a class or function sees."""
    scope = dict(getattr(sys.modules.get(value.__module__), "__dict__", {}))
    for function in _functions(value):
        scope |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    return {base.__name__: base for base in getattr(value, "__bases__", ())} | scope


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        # `grid = grid` in a class's body reads the global.
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "class"):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_in(child)


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _nodes(text: str) -> list[ast.AST]:
    """Return a source's nodes in the order of their lines. A cell may never have parsed."""
    with suppress(SyntaxError):
        return sorted(ast.walk(ast.parse(text)), key=lambda node: getattr(node, "lineno", 0))
    return []


def _is_literal(value: object) -> bool:
    with suppress(ValueError, SyntaxError):
        return type(ast.literal_eval(repr(value))) is type(value)
    return False
