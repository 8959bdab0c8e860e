"""MkDocs hooks that add what lies outside docs/ to the site.

The manual is written to be read in the repository, so it links to the README, the changelog and
source files. Each of those becomes a page here. The API reference is made from the docstrings.
"""

import os
import re
from importlib import import_module
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

REPOSITORY = Path(__file__).resolve().parent.parent
DOCS = REPOSITORY / "docs"
TOP_PAGES = {REPOSITORY / "README.md": "index.md", REPOSITORY / "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)")
API = {
    "Training and predicting": "train TrainedRun evaluate predict features Features InputError",
    "Models for your own loop": "load_model create_model create_loss",
    "Scoring": "score compare table metrics.triplets metrics.phases",
}
MODULES = {
    "Whole recordings and live video": "spirit.inference",
    "The loader": "spirit.loader",
    "Parts of your own": "spirit.extend",
}
RETURNED_CLASSES = ("modules.ClipModel", "modules.ClipEnsemble", "loss.ClipLoss")


def api_reference() -> str:
    sections = {title: [f"spirit.{name}" for name in names.split()] for title, names in API.items()}
    sections["Models for your own loop"] += [
        f"spirit.models.library.{name}" for name in RETURNED_CLASSES
    ]
    for title, module in MODULES.items():
        names = [name for name in import_module(module).__all__ if name != "InputError"]
        sections[title] = [f"{module}.{name}" for name in names]
    lines = ["# Python API"]
    for title, names in sections.items():
        lines += [f"## {title}", *(f"::: {name}" for name in names)]
    return "\n\n".join(lines)


def page_of(path: Path) -> str:
    """Return the place in the site of a file of the repository."""
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return TOP_PAGES.get(path) or f"source/{path.relative_to(REPOSITORY)}.md"


def relinked(path: Path, linked_sources: set[Path]) -> str:
    """Return a page's text with links that lead within the site, and note the files it links to."""

    def within_site(link: re.Match[str]) -> str:
        target = (path.parent / link[1]).resolve()
        if target.exists() and page_of(target).startswith("source/"):
            linked_sources.add(target)
        return "](" + os.path.relpath(page_of(target), Path(page_of(path)).parent)

    return LINK.sub(within_site, path.read_text())


def source_page(path: Path) -> str:
    """Show a file's text, or the names in a folder."""
    if path.is_dir():
        text = "".join(f"{name}\n" for name in sorted(entry.name for entry in path.iterdir()))
    else:
        text = path.read_text()
    return f"# `{path.relative_to(REPOSITORY)}`\n\n````{path.suffix.lstrip('.')}\n{text}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked_sources: set[Path] = set()
    for file in files.documentation_pages():
        file.content_string = relinked(DOCS / file.src_uri, linked_sources)
    added = {page: relinked(path, linked_sources) for path, page in TOP_PAGES.items()}
    for path in linked_sources:
        added[page_of(path)] = source_page(path)
    added["reference/api.md"] = api_reference()
    for page, text in added.items():
        files.append(File.generated(config, page, content=text))
    return files
