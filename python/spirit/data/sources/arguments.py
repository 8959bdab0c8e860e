"""The recordings that a command's or a call's arguments stand for, and their names."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from spirit.data.features.files import feature_files
from spirit.data.labels.classes import name_key
from spirit.data.sources.joined import (
    Source,
    by_folder,
    may_be_one_recording,
    parts_of,
    source_from,
    table_of_videos,
)
from spirit.data.sources.layout import (
    MAX_SNAPSHOTS,
    holds_frames,
    listed_recordings,
    recording_id,
    recordings,
    visible,
)
from spirit.data.sources.series import check_series
from spirit.errors import InputError, log, some
from spirit.storage.cache import digest

Given = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
# A file's name may have 255 bytes.
MAX_NAME_BYTES = 240
_NOT_TEXT = re.compile("[\\x00-\\x1f\\udc80-\\udcff]")


def paths_in(given: Given) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    if not listed:
        raise InputError("no recording was given")
    if not all(isinstance(path, str | os.PathLike) for path in listed):
        raise InputError(
            f"a recording is given by its path, and this {type(given).__name__} holds none. To "
            "predict from features, save them with np.save, and give that file's path"
        )
    return [Path(path).expanduser() for path in listed]


def one_recording(given: Given, join: bool = False) -> Source:
    """Take a list of files as one recording's parts, and a path as a command takes it."""
    paths = paths_in(given)
    if len(paths) > 1 or not paths[0].is_dir():
        return source_from(paths)
    found = find_inputs(paths, join)
    if len(found) > 1:
        raise InputError(
            f"{paths[0]}: holds several recordings ({some(found)}). Give one at a time or, if they "
            "are the parts of one operation, pass join=True"
        )
    return next(iter(found.values()))


def find_inputs(paths: Sequence[Path], join: bool = False) -> dict[str, Source]:
    """Name each recording. A folder that holds recordings, and not frames, stands for them.

    Args:
        join: The videos of a folder are one recording, unless videos.csv lists them.
    """
    found: dict[str, tuple[str, Source]] = {}
    listed = _listed_among(paths)
    files = (path for path in paths if join and path.is_file() and path not in listed)
    for parent, joined in by_folder(files).items():
        if len(parts := parts_of(joined)) > 1:
            check_series(parts)
            listed |= dict.fromkeys(parts, (_name(parent), joined))
    for given in paths:
        is_collection = given.is_dir() and not holds_frames(given)
        inside: list[tuple[str, Source]] = []
        if is_collection:
            inside = _recordings_in(given, join)
            if not inside:
                inside = [(path.stem, path) for path in feature_files(given)]
        if not inside:
            inside = [listed.get(given, (_name(given), given))]
        for id, source in inside:
            id = _portable(id)
            _, other = found.get(name_key(id), (id, source))
            if [p.resolve() for p in parts_of(other)] != [p.resolve() for p in parts_of(source)]:
                raise InputError(
                    f"{other} and {source} would both be called {id}; rename one, or add "
                    "--join if each folder's videos are one recording"
                )
            found[name_key(id)] = id, source
    return dict(found.values())


def _portable(name: str) -> str:
    """Return a name that can stand in a table, and start the names of the recording's results.

    Control characters, and bytes that are not UTF-8, are escaped as in a URL. A name that leaves
    no room for an ending is shortened, and told apart by its hash.
    """
    name = _NOT_TEXT.sub(lambda match: quote(os.fsencode(match[0])), name)
    if len(encoded := name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{encoded[: MAX_NAME_BYTES - 9].decode(errors='ignore')}-{digest(name)[:8]}"


def _listed_among(paths: Sequence[Path]) -> dict[Path, tuple[str, Source]]:
    """Map files to the recording that the videos.csv beside them lists, if all of it is given."""
    listed: dict[Path, tuple[str, Source]] = {}
    for folder in {path.parent for path in paths if path.is_file()}:
        if table_of_videos(folder):
            # A fault in that list must not keep a single file from being predicted.
            with suppress(InputError):
                for id, source in listed_recordings(folder, list(recordings(folder))).items():
                    if set(parts_of(source)) <= set(paths):
                        listed |= dict.fromkeys(parts_of(source), (id, source))
    return listed


def _name(path: Path) -> str:
    return recording_id(Path(os.path.abspath(path)))  # noqa: PTH100 - a link keeps its name


def _recordings_in(folder: Path, join: bool) -> list[tuple[str, Source]]:
    found = list(recordings(folder))
    named = list(listed_recordings(folder, found).items())
    # A dataset's videos.csv lies beside its folder of videos.
    root = folder.absolute().parent
    if not named and table_of_videos(root) and not may_be_one_recording(folder):
        inside = {path.absolute(): path for path in found}
        for id, source in listed_recordings(root, list(recordings(root))).items():
            if inside.keys() >= set(parts_of(source)):
                named.append((id, source_from(inside[part] for part in parts_of(source))))
    taken = {part for _, source in named for part in parts_of(source)}
    rest = [path for path in found if path not in taken]
    if join:
        folders = by_folder(path for path in rest if path.is_file())
        for parent, source in folders.items():
            check_series(parts_of(source))
            named.append((_name(parent), source))
            log.info("%s: is one recording: %s", parent, some(p.name for p in parts_of(source)))
        rest = [path for path in rest if path.is_dir() and not _holds_snapshots(path, folders)]
    return [*named, *((_name(path), path) for path in rest)]


def _holds_snapshots(folder: Path, joined: Container[Path]) -> bool:
    return folder.parent in joined and len(visible(folder)) < MAX_SNAPSHOTS
