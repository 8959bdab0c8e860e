"""How hiding knows the videos that we drew for the demos, which show nobody.

The seal is a last MP4 box that players skip. It holds a checksum of all that comes before it, so a
video that was joined to a demo's, or made from one, does not inherit it.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

LABEL = b"freeDrawn by SPIRIT "
SEAL_BYTES = 4 + len(LABEL) + hashlib.sha256().digest_size


def seal(video: Path) -> None:
    content = video.read_bytes()
    video.write_bytes(content + _seal_of(content))


def is_sealed(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < SEAL_BYTES:
        return False
    # A real recording lacks the label, and is not read any further.
    with path.open("rb") as file:
        file.seek(-SEAL_BYTES, os.SEEK_END)
        if LABEL not in file.read():
            return False
    content = path.read_bytes()
    return content[-SEAL_BYTES:] == _seal_of(content[:-SEAL_BYTES])


def _seal_of(content: bytes) -> bytes:
    return SEAL_BYTES.to_bytes(4, "big") + LABEL + hashlib.sha256(content).digest()
