"""Videos that are the same recording under two names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spirit.data.records import Video
from spirit.data.sources.joined import parts_of
from spirit.storage.cache.notes import fingerprint


def copies(videos: Iterable[Video]) -> list[tuple[str, str]]:
    """Return the pairs of videos that share a file's or a folder's content.

    Only those of equal size are read.
    """
    by_size = defaultdict(list)
    for video in videos:
        for source in filter(None, (video.file, video.folder)):
            for path in filter(Path.exists, parts_of(source)):
                by_size[_size(path)].append((video.id, path))
    pairs: dict[tuple[str, str], None] = {}
    for alike in by_size.values():
        if len(alike) == 1:
            continue
        first_with_content: dict[str, str] = {}
        for id, path in alike:
            first = first_with_content.setdefault(fingerprint(path), id)
            if first != id:
                pairs[first, id] = None
    return list(pairs)


def _size(path: Path) -> tuple[int, ...]:
    """Return a file's bytes, or the count of a folder's pictures and the bytes of its last."""
    if path.is_file():
        return (path.stat().st_size,)
    pictures = [p for p in path.iterdir() if p.stem[-1:].isdigit() and not p.name.startswith(".")]
    return (len(pictures), max(pictures).lstat().st_size) if pictures else (0, 0)
