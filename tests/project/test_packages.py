"""The core never imports the four packages around it."""

import ast
import re

import pytest
from command import REPOSITORY, python

PACKAGE = REPOSITORY / "python/spirit"
CORE = ["loader", "config", "storage", "data", "models", "evaluation", "inference", "training"]
OUTER = ["importers", "study", "tools", "cli"]
# Readers and tasks are found by their names, as a user's own are.
REGISTRIES = PACKAGE / "config/plugins/registries.py"


def modules_named_in(path):
    """Yield what a file imports, at its top or in a function, and modules that it has as text."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, [base, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and path != REGISTRIES:
            yield from re.findall(r"^spirit\.[\w.]+", str(node.value))


def test_there_are_twelve_packages():
    assert sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")) == sorted(
        CORE + OUTER
    )


@pytest.mark.parametrize("part", [*CORE, "errors.py", "progress.py", "metrics.py", "extend.py"])
def test_the_core_names_no_outer_package(part):
    paths = [PACKAGE / part] if part.endswith(".py") else (PACKAGE / part).rglob("*.py")
    for path in paths:
        outer = re.compile(rf"spirit\.({'|'.join(OUTER)})\b")
        assert not [name for name in modules_named_in(path) if outer.match(name)], path


@pytest.mark.slow
def test_the_librarys_calls_load_no_outer_package():
    calls = "spirit.train, spirit.evaluate, spirit.score, spirit.load_model, spirit.metrics"
    loaded = python(f"import sys, spirit, spirit.inference; {calls}; print(*sys.modules)").split()
    assert not {f"spirit.{name}" for name in OUTER} & set(loaded)
