"""`<video>-phase.txt`: Cholec80's labels, and anyone's phase predictions."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import find_delimiter
from spirit.data.readers import per_video
from spirit.data.readers.phase_values import PhaseValues, Spelling, whole_number
from spirit.data.records import Integers
from spirit.errors import InputError
from spirit.storage.files import read_text

ENDING = "-phase.txt"
# The last cell in the header of a model's file. Its rows have two cells, as in Cholec80.
PREDICTED = "Predicted by SPIRIT"
MAX_COLUMNS = 64
MAX_LINE = 4096
_FRAME_HEADER = re.compile(r"frames?(id|idx|index|no|nr|num|number)?")
_PHASE_HEADER = re.compile(
    r"(pred|predicted)?(phase|label|class)s?(id|name)?|pred(s|icted|iction)?"
)
# Headers that say how the phases below them are written.
_DECLARED: dict[str, Spelling] = {"phasename": "names", "phaseid": "ids"}
_FRAME_FIRST = re.compile(r'"?(?P<frame>[\d.]+)"?\s*[\t,; ]\s*(?P<phase>.*)', re.ASCII)
_FRAME_LAST = re.compile(r'(?P<phase>[^\t]*)[\t,; ]"?(?P<frame>[\d.]+)"?', re.ASCII)
Cells = list[str]


def read_phase_file(
    path: Path, names: Sequence[str], spelling: Spelling | None = None
) -> tuple[Integers, Integers]:
    """Read rows of a frame number and a phase. Return both as numbers, in frame order."""
    phases = PhaseValues(names)
    numbers, values, declared = read_columns(path, phases)
    # Others also write "Phase ID" above ids from 1, so the header only settles a doubt.
    if phases.numbered and not spelling:
        spelling = declared
    return numbers, np.array(phases.ids(values, path, spelling), np.int64)


def read_columns(path: Path, phases: PhaseValues) -> tuple[Integers, list[str], Spelling | None]:
    """Return the ascending frame numbers, their phases as written, and what the header declares."""
    above, rows = _read_rows(path, phases)
    if not rows:
        raise InputError(f"{path}: has no row with a frame number and a phase")
    columns = list(itertools.zip_longest(*rows.values(), fillvalue=""))
    last_line_above = next(reversed(above.values()), [])
    header = []
    if len(last_line_above) > 1:
        # A table's index column has no title.
        header = [""] * (len(columns) - len(last_line_above))
        header += [re.sub(r"[\W_]", "", name_key(cell)) for cell in last_line_above]
    frame, phase = _by_header(header, columns) or _by_content(path, columns, phases)
    for row, cells in above.items():
        fits = len(cells) == len(columns) and (
            whole_number(cells[frame]) is not None or phases.could_be_phase(cells[phase])
        )
        if fits or (phases.id_of(cells[-1], "names") is not None and len(cells) == 1):
            raise _not_a_row(path, row, cells)
    frames = [whole_number(cell) for cell in columns[frame]]
    for row, number, value in zip(rows, frames, columns[phase], strict=True):
        if number is None or not value:
            raise _not_a_row(path, row, rows[row])
    numbers = per_video.whole_numbers(frames, path, "frame")
    order = per_video.frame_order(numbers, path)
    declared = _DECLARED.get(header[phase]) if header else None
    return numbers[order], [columns[phase][k] for k in order.tolist()], declared


def _read_rows(path: Path, phases: PhaseValues) -> tuple[dict[int, Cells], dict[int, Cells]]:
    """Return the titles and the header, then the rows, each by its line's number."""

    @cache
    def as_phase(text: str) -> str | None:
        """Drop the quotes and spare delimiters around a phase, unless they belong to its name."""
        if not phases.could_be_phase(text):
            return None
        return text if text in phases.names else text.strip(' \t,;"')

    def two_cells(line: str) -> Cells | None:
        """Split a frame number from a phase, whose name may hold spaces and commas."""
        frame, _, rest = line.partition("\t")
        if frame.isdecimal() and rest in phases.names:
            return [frame, rest]
        if (match := _FRAME_FIRST.fullmatch(line)) and (phase := as_phase(match["phase"])):
            return [match["frame"], phase]
        if (match := _FRAME_LAST.fullmatch(line)) and (phase := as_phase(match["phase"])):
            return [phase, match["frame"]]
        return None

    above: dict[int, Cells] = {}
    rows: dict[int, Cells] = {}
    # With further columns, two tabs are an empty cell and not a wide space.
    further_columns = False
    text = read_text(path)
    delimiter = find_delimiter(text, ("frame", "phase"), may_be_space=True)
    for row, raw in enumerate(text.splitlines(), 1):
        line = raw.strip().removesuffix(f"\t{PREDICTED}")
        if not line.strip(" \t,;"):
            continue
        if len(line) > MAX_LINE:
            raise InputError(f"{path}: row {row} is past the limit of {MAX_LINE:,} characters")
        cells = None if further_columns and "\t" in line else two_cells(line)
        if cells is None:
            cells = _cells(line, delimiter)
            further_columns |= len(cells) > 2 and "\t" in line
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"{path}: row {row} is past the limit of {MAX_COLUMNS} columns")
        if rows or _is_row(cells, phases):
            rows[row] = cells
        else:
            above[row] = cells
    return above, rows


def _cells(line: str, delimiter: str) -> Cells:
    if delimiter not in line:
        delimiter = " "
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _not_a_row(path: Path, row: int, cells: Cells) -> InputError:
    shown = " ".join(cells)
    return InputError(f"{path}: row {row} is not a frame number and a phase: {shown!r:.80}")


def _is_row(cells: Cells, phases: PhaseValues) -> bool:
    numbers = [k for k, cell in enumerate(cells) if whole_number(cell) is not None]
    if numbers[:1] == [0]:
        return len(cells) > 1
    return any(phases.could_be_phase(cell) and set(numbers) - {k} for k, cell in enumerate(cells))


def _by_header(header: Cells, columns: Sequence[Sequence[str]]) -> tuple[int, int] | None:
    frames, phases = (
        [k for k, title in enumerate(header[: len(columns)]) if pattern.fullmatch(title)]
        for pattern in (_FRAME_HEADER, _PHASE_HEADER)
    )
    return (frames[0], phases[0]) if len(frames) == len(phases) == 1 else None


def _by_content(
    path: Path, columns: Sequence[Sequence[str]], phases: PhaseValues
) -> tuple[int, int]:
    """Return the columns of frames and of phases, if only one pair of columns can be those."""

    def holds_frames(column: Sequence[str]) -> bool:
        numbers = {whole_number(cell) for cell in column} - {None}
        return 2 * len(numbers) > len(column)

    def holds_phases(column: Sequence[str]) -> bool:
        # Most cells are enough: one misspelling must not hand the choice to another column.
        counts = Counter(column).items()
        return 2 * sum(n for value, n in counts if phases.could_be_phase(value)) > len(column)

    # Equal columns, such as an index beside frames from 0, leave no choice to make.
    distinct = [k for k, column in enumerate(columns) if column not in columns[:k]]
    # A few hundred rows, from all over the file, tell a column's kind as well as all of them.
    step = len(columns[0]) // 256 + 1
    frames = [k for k in distinct if holds_frames(columns[k][::step])]
    values = [k for k in distinct if holds_phases(columns[k][::step])]
    pairs = [(frame, phase) for frame in frames for phase in values if frame != phase]
    if len(pairs) == 1:
        return pairs[0]
    if len(columns) == 2:
        return (1, 0) if frames == [1] else (0, 1)
    raise InputError(
        f"{path}: it is not clear which of its {len(columns)} columns are the frame number and "
        "the phase; title those two, and no other, Frame and Phase"
    )
