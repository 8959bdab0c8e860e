"""Migration: the hidden files that said what a folder holds, before there was a manifest.

`.spirit-outputs` (`spirit-output` 1) lists the files. `.origins` and `.NAME.origins`
(`spirit-origins` 1) have the paths and hashes of the recordings that were predicted.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from spirit.errors import InputError
from spirit.storage.cache import digest
from spirit.storage.files import hash_end, read_json, read_json_lines

LEDGER = ".spirit-outputs"
_SAMPLED = "sampled "
_RESULT = re.compile(r"(.+?)(-phase\.txt|-scores\.csv|-overlay\.mp4|-\d{6,}\.png|\.npz)", re.DOTALL)


def read(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the ledger's lines in the form of a manifest's."""
    lines = [line for line in read_json_lines(folder / LEDGER) if isinstance(line.get("name"), str)]
    if not lines:
        return
    predicted = _origins(folder / ".origins")
    for line in lines:
        name, recordings = line["name"], {}
        if name.endswith(".origins"):
            continue
        if line.get("model") and (result := _RESULT.fullmatch(name)):
            # These were the hashes of the recording's place and of its content.
            hashes = line.get("recording")
            origin = {"content": _SAMPLED + hashes[1] if hashes else ""}
            if result[2] in ("-phase.txt", "-scores.csv"):
                origin = predicted.get(result[1], origin)
            recordings = {result[1]: origin}
        elif line.get("command") == "predict":
            recordings = _origins(folder / f".{name}.origins")
        yield line | {"recordings": recordings}


def _origins(path: Path) -> dict[str, dict[str, Any]]:
    with suppress(InputError, OSError, LookupError, TypeError, ValueError):
        return {
            name: {
                "paths": [file for file, _ in parts],
                "content": parts[0][1] if len(parts) == 1 else digest([hash for _, hash in parts]),
            }
            for name, parts in read_json(path)["videos"].items()
        }
    return {}


def was_made_from(result: Path, content: str, parts: Sequence[Path]) -> bool:
    """Whether a file that has no hash of its recording's whole content is from these files.

    The ledger knew some recordings by the size and the end of each part, and others not at all.
    One that has been written since the result was is not the one that gave it.
    """
    ends = [max(part.glob("[!.]*.*"), default=part) for part in parts]
    if not content:
        return max(end.stat().st_mtime for end in ends) <= result.stat().st_mtime
    if not content.startswith(_SAMPLED):
        return False
    sampled = [(end.stat().st_size, hash_end(end)) for end in ends]
    return content == _SAMPLED + xxhash.xxh3_64_hexdigest(ascii(sampled).encode())


def remove(folder: Path) -> None:
    """Delete the hidden files, once the manifest holds what they said."""
    if (folder / LEDGER).exists():
        for path in (folder / LEDGER, folder / ".origins", *folder.glob(".*.origins")):
            path.unlink(missing_ok=True)
        shutil.rmtree(folder / ".spirit-unfinished", ignore_errors=True)
