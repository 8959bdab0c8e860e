import re
from graphlib import TopologicalSorter

import pytest
from command import REPOSITORY


def paths_in(text, root):
    """Yield the first name after each `root::`, also from within braces."""
    for name, group in re.findall(rf"\b{root}::(?:(\w+)|\{{([^;]*)\}};)", text):
        yield from [name] if name else re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"{.*?}", "", group))


@pytest.mark.parametrize("crate", ["loader", "bindings"])
def test_no_rust_files_use_each_other_in_a_circle(crate):
    source = REPOSITORY / "rust" / crate / "src"

    def module(folder, name):
        found = [
            path for path in (folder / f"{name}.rs", folder / name / "mod.rs") if path.exists()
        ]
        return found[0] if found else None

    exported = {
        name: module(source, owner)
        for owner, names in re.findall(r"pub use (\w+)::([^;]*);", (source / "lib.rs").read_text())
        for name in re.findall(r"\w+", names)
    }
    uses = {}
    for path in source.rglob("*.rs"):
        text = re.sub(r"//.*", "", path.read_text().partition("#[cfg(test)]")[0])
        used = {
            module(source, name) or exported.get(name) or source / "lib.rs"
            for name in paths_in(text, "crate")
        }
        used |= {
            module(path.parent, name) or path.parent / "mod.rs" for name in paths_in(text, "super")
        }
        used |= {module(path.parent, name) for name in re.findall(r"\bmod (\w+);", text)}
        uses[path] = used - {path}
    assert source / "source.rs" in uses[source / "lib.rs"]
    TopologicalSorter(uses).prepare()
