"""Arrays that release 0.1 cached without a checksum, and what can still be verified of them."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from spirit.errors import log

# Half a disk sector, so any lost sector covers a whole block.
BLOCK = 256
CHUNK = 1 << 24


def looks_whole(path: Path, shape: tuple[int, ...] | None = None) -> bool:
    """Whether an array is there, with its full length, finite values and no block of zeros.

    Those are the marks of a cut copy and of lost writes. A changed bit leaves none.
    """
    try:
        array = np.load(path, mmap_mode="r")
        raw = np.memmap(path, np.uint8, "r")
    except FileNotFoundError:
        return False
    except (OSError, ValueError, EOFError, SyntaxError, TokenError):
        is_whole = False
    else:
        values = array.reshape(-1)
        blocks = raw[: len(raw) // BLOCK * BLOCK]
        is_whole = (
            shape in (None, array.shape)
            and all(np.isfinite(values[k : k + CHUNK]).all() for k in range(0, len(values), CHUNK))
            and all(
                blocks[k : k + CHUNK].reshape(-1, BLOCK).any(axis=1).all()
                for k in range(0, len(blocks), CHUNK)
            )
        )
    if not is_whole:
        log.warning("%s: may be damaged, so it is not used", path)
    return is_whole
