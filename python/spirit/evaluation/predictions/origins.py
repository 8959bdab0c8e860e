"""Which recordings some predictions were made from. A hidden file in or beside them says so."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spirit.data.joined import Source, parts_of, source_from
from spirit.errors import InputError
from spirit.storage.cache.notes import fingerprint
from spirit.storage.files import check_format, read_json, write_json

FORMAT, VERSION = "spirit-origins", 1
ORIGINS = ".origins"


def origins_file(predictions: Path) -> Path:
    if predictions.is_dir():
        return predictions / ORIGINS
    return predictions.with_name(f".{predictions.name}{ORIGINS}")


def _read(predictions: Path) -> dict[str, Any]:
    if not (place := origins_file(predictions)).is_file():
        return {}
    check_format(place, content := read_json(place), FORMAT, VERSION)
    return content.get("videos", {})


def note_origins(predictions: Path, sources: Mapping[str, Source]) -> None:
    """Add to what is noted. Folders of frames are left out, since no clip is cut from them."""
    videos = _read(predictions) | {
        id: [[str(part.absolute()), fingerprint(part)] for part in parts_of(source)]
        for id, source in sources.items()
        if source.is_file()
    }
    write_json(origins_file(predictions), {"format": FORMAT, "version": VERSION, "videos": videos})


class Origins:
    def __init__(self, predictions: Path) -> None:
        self._predictions = predictions
        self._videos = _read(predictions)

    def of(self, id: str) -> Source | None:
        """Return where a video was when it was predicted, if it is still there."""
        paths = [Path(path) for path, _ in self._videos.get(id, ())]
        return source_from(paths) if paths and all(map(Path.is_file, paths)) else None

    def check(self, id: str, source: Source) -> None:
        """Refuse a recording that only has the name of the one that was predicted."""
        noted = [content for _, content in self._videos.get(id, ())]
        if noted and noted != [fingerprint(part) for part in parts_of(source)]:
            raise InputError(
                f"{source}: is not the recording that {self._predictions} has as {id}; predict it "
                "again, or name the right one with --recordings"
            )
