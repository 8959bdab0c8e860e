"""Finding label files and recordings under a root. A video id is never joined to a path."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from spirit.datasets.classes import name_key
from spirit.datasets.records import Dataset
from spirit.errors import some

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".mxf", ".flv"}
)
MAX_DEPTH = 4
_FRAME = re.compile(r"[^.].*\.(jpe?g|png)", re.IGNORECASE)


def visible(folder: Path) -> list[Path]:
    """List a folder without what file managers, archivers and editors leave in it."""
    if not folder.is_dir():
        return []
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "~$", "__MACOSX")))


def label_files(root: Path, folders: tuple[str, ...], ending: str) -> dict[str, Path]:
    """Map video ids to the files in the first of `folders`, or else `root`, that has some."""
    for folder in (*(root / name for name in folders), root):
        files = [path for path in visible(folder) if path.name.lower().endswith(ending)]
        if files:
            return {path.name[: -len(ending)]: path for path in files}
    return {}


def holds_frames(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        names = (entry for entry in entries if not entry.name.startswith("."))
        first = list(itertools.islice(names, 64))
    frames = sum(bool(_FRAME.fullmatch(entry.name)) for entry in first)
    return 2 * frames > len(first) and not any(entry.is_dir() for entry in first)


def recordings(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Yield the video files and frame folders below a folder."""
    for path in visible(folder):
        if not path.is_dir():
            if path.suffix.lower() in VIDEO_SUFFIXES:
                yield path
        elif not os.access(path, os.R_OK | os.X_OK):
            continue
        elif holds_frames(path):
            yield path
        elif depth > 1:
            yield from recordings(path, depth - 1)


def recording_id(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def attach_recordings(dataset: Dataset) -> list[Path]:
    """Give each video its file or folder, and return the recordings that have no labels."""
    found = defaultdict(list)
    for path in recordings(dataset.root):
        found[name_key(recording_id(path))].append(path)
    for id in dataset.ids:
        paths = found.pop(name_key(id), [])
        files = [path for path in paths if not path.is_dir()]
        folders = [path for path in paths if path.is_dir()]
        if len(files) > 1 or len(folders) > 1:
            dataset.error(f"{id}: could be any of {some(paths)}; keep one", id)
        elif not paths:
            dataset.error(
                f"{dataset.root}: has labels for {id}, but neither a video file nor a folder of "
                f"frames of that name, such as videos/{id}.mp4",
                id,
            )
        elif id in dataset.videos:
            file, folder = next(iter(files), None), next(iter(folders), None)
            dataset.videos[id] = replace(dataset.videos[id], file=file, folder=folder)
    return [path for paths in found.values() for path in paths]
