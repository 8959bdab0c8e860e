"""Telling one list of sources from another, wherever their files lie and without reading them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path

from ._content import FileObject, NamedBytes
from ._frames import Frames

# Videos in memory are told apart by their length and by this many bytes at their end.
_TAIL_BYTES = 1 << 16


def fingerprint(sources: Sequence[Frames]) -> int:
    """Hash which recordings these are, in their order.

    A file counts by its name, and a store by its recording's. So the hash stays the same when a
    dataset is moved or packed, or when a broken file in it is replaced.
    """
    recordings = [source._source.recording_paths() for source in sources]
    depth = _distinguishing_depth({path for paths in recordings for path in paths})
    checksum = 0
    for source, paths in zip(sources, recordings, strict=True):
        names = [path.parts[-depth:] for path in paths]
        checksum = zlib.crc32(repr((names, _content_marks(source, paths))).encode(), checksum)
        if source._positions is not None:
            checksum = zlib.crc32(source._positions.tobytes(), checksum)
    return checksum


def _distinguishing_depth(paths: set[Path]) -> int:
    """Return how many parts at their ends tell paths apart, such as 2 for `case1/video.mp4`."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return depth


def _content_marks(source: Frames, paths: Sequence[Path]) -> list[int]:
    """Return what tells apart videos that are no files, since those need have no name."""
    if source.kind == "store" and not all(path.is_absolute() for path in paths):
        return [source._source.stamp()]
    marks = []
    for part in source._contents or ():
        if isinstance(part, NamedBytes):
            marks += [len(part.content), zlib.crc32(part.content[-_TAIL_BYTES:])]
        elif isinstance(part, FileObject):
            marks.append(part.length)
    return marks
