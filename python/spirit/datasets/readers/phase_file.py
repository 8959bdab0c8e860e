"""`<video>-phase.txt`: Cholec80's labels, and anyone's phase predictions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spirit.datasets.classes import name_key
from spirit.datasets.readers import per_video
from spirit.datasets.records import Integers
from spirit.errors import InputError, some, suggestion
from spirit.files import read_text

ENDING = "-phase.txt"
_ROW = re.compile(r'\s*"?(\d{1,12})"?\s*[\t,; ]\s*(.*)', re.ASCII)


def read_phase_file(path: Path, names: Sequence[str]) -> tuple[Integers, Integers]:
    """Read rows of a frame number and a phase's name or id. Return both, in frame order."""
    ids = {str(k): k for k in range(len(names))} | {name_key(n): k for k, n in enumerate(names)}
    frames: list[int] = []
    phases = []
    for row, line in enumerate(read_text(path).splitlines(), 1):
        if match := _ROW.fullmatch(line):
            phase = ids.get(name_key(match[2]))
            phase = ids.get(name_key(match[2].strip(' \t,;"'))) if phase is None else phase
            if phase is None:
                hint = suggestion(match[2][:80], names) or f"; there are {some(names, 8)}"
                raise InputError(
                    f"{path}: frame {match[1]} has phase {match[2]!r:.80}, which is neither a "
                    f"name nor an id from 0 to {len(names) - 1}{hint}"
                )
            frames.append(int(match[1]))
            phases.append(phase)
        elif line.strip(" \t,;") and (frames or _ends_in_a_phase(line, ids)):
            # Only what stands above the first row, and names no phase, is a title or a header.
            raise InputError(f"{path}: row {row} is not a frame number and a phase")
    numbers = per_video.whole_numbers(frames, path, "frame")
    order = per_video.frame_order(numbers, path)
    return numbers[order], np.array(phases, np.int64)[order]


def _ends_in_a_phase(line: str, ids: dict[str, int]) -> bool:
    return (
        name_key(re.split(r"[\t,;]", line.strip(' \t,;"'))[-1].strip('"')) in ids
        or line.split()[-1] in ids
    )
