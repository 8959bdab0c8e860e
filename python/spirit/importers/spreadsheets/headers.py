"""What a table's header says: which columns place a row, and whether it holds labels at all."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from spirit.data.labels.tables import Sheet, find_columns, header_key, headers_of
from spirit.errors import some
from spirit.importers.columns import LABELS, LIKE_PHASES, PARTS, Named
from spirit.importers.facts import FACTS
from spirit.importers.formats import boris
from spirit.importers.spreadsheets.makers import review_places
from spirit.importers.spreadsheets.units import ENDINGS, unit_named, unit_of
from spirit.importers.spreadsheets.workbook import read_sheets
from spirit.importers.videos import IMAGE


def _with_units(*names: str) -> tuple[str, ...]:
    """Return the headers for a column of times, such as `start_ms` and "Start time in minutes"."""
    endings = [*ENDINGS, *(f"in{ending}" for ending in ENDINGS if ending)]
    return tuple(name + ending for ending in endings for name in names)


def _in_frames(*names: str) -> tuple[str, ...]:
    return tuple(name + ending for ending in ("frame", "frames", "inframes") for name in names)


_STARTS = ("start", "starttime", "begin", "begintime", "onset", "from")
_ENDS = ("end", "endtime", "stop", "stoptime", "offset", "to")
# The columns that say where and when a row applies, and the other headers that each may have.
PLACING = {
    "video": ("videoid", "videoname", "videofile", "file", "filename", "recording", "path"),
    "start": _with_units(*_STARTS),
    "end": _with_units(*_ENDS),
    "start_frame": ("framestart", "firstframe", *_in_frames(*_STARTS)),
    "end_frame": ("frameend", "lastframe", *_in_frames(*_ENDS)),
    "duration": (*_with_units("duration"), *_in_frames("duration")),
    "frame": (
        *("frameno", "framenumber", "framenum", "frameid", "frameindex", "frameidx"),
        *_in_frames("time"),
    ),
    "time": (
        *_with_units("time", "timestamp"),
        *("second", "seconds", "sec", "timecode", "minute", "minutes"),
    ),
    "image": ("imagename", "imagefile", "imagepath", "img", "framepath", "path", "filename"),
    "annotator": ("rater", "coder", "observer", "labeller", "labeler"),
    "unit": ("units", "timeunit", "timeunits"),
    "fps": ("framerate",),
}
# The header of `spirit data labels`.
TRACK_COLUMNS = ("video", "track", "start", "end", "label")
# The columns that may give an interval, the likeliest first.
INTERVALS = (
    ("start", "end"),
    ("start_frame", "end_frame"),
    ("frame", "end_frame"),
    ("start", "duration"),
    ("start_frame", "duration"),
    ("time", "end"),
    ("time", "duration"),
)
LABEL_KEYS = {*LABELS, *itertools.chain(*LABELS.values()), *LIKE_PHASES}
_TIMES = {"start", "end", "start_frame", "end_frame", "frame", "time", "image"}
_KNOWN_HEADERS = [*headers_of(PLACING | FACTS | boris.COLUMNS), *TRACK_COLUMNS, *LABEL_KEYS]
_AS_FRAMES = {"start": "start_frame", "end": "end_frame", "time": "frame"}


def open_sheets(path: Path, named: Named) -> list[Sheet]:
    """Read a file's tables, with the places of all columns but those of labels."""
    sheets = read_sheets(path, [*_KNOWN_HEADERS, *itertools.chain(*named.values())])
    taken = {header_key(name) for names in named.values() for name in names}
    given = {key: header_key(names[0]) for key, names in named.items() if key in PLACING | FACTS}
    for sheet in sheets:
        if boris.is_export(sheet):
            continue
        if places := _track_places(sheet) or review_places(sheet):
            # `named` describes the user's own files, in which `start` may count frames.
            sheet.places.update(places)
            continue
        _join_row_of_units(sheet)
        keys = [header_key(cell) for cell in sheet.header]
        free = ["" if key in taken else key for key in keys]
        sheet.places.update(find_columns(path, free, PLACING | FACTS))
        for column, key in given.items():
            if key in keys:
                sheet.places[column] = keys.index(key)
        _settle_images(sheet)
        _settle_units(sheet)
        if given.keys() & {"start_frame", "frame"} & sheet.places.keys():
            for column in ("start", "end", "time"):
                sheet.places.pop(column, None)
    return sheets


def _join_row_of_units(sheet: Sheet) -> None:
    """Take a first row that holds nothing but units as a part of the header."""
    row, cells = next(iter(sheet.cells.items()), (0, []))
    if cells and all(unit_named(cell) for cell in cells if cell):
        for k, cell in enumerate(cells):
            if cell:
                sheet.header[k] += f" ({cell.strip('()[]')})"
        del sheet.cells[row]


def _track_places(sheet: Sheet) -> dict[str, int]:
    keys = [header_key(cell) for cell in sheet.header]
    if not all(keys.count(column) == 1 for column in TRACK_COLUMNS):
        return {}
    return {column: keys.index(column) for column in TRACK_COLUMNS}


def holds_scores(sheet: Sheet) -> bool:
    """Whether `spirit predict` wrote it, with a column of scores for each class."""
    if sheet.header[:1] == ["frame"]:
        return _are_probabilities([row[1:] for row in itertools.islice(sheet.cells.values(), 50)])
    first = next(iter(sheet.cells.values()), [])
    is_flags = set(first[3:]) <= {"0", "1"}
    return (
        sheet.header[:3] == ["video", "frame", "second"]
        and not is_flags
        and bool(re.fullmatch(r"[\d.e-]+", "".join(first[3:])))
    )


def _are_probabilities(rows: list[list[str]]) -> bool:
    """Whether each row adds up to 1, as those of a `-scores.csv` do, and they are not flags."""
    try:
        values = [[float(cell) for cell in row] for row in rows]
    except ValueError:
        return False
    has_fractions = any(0 < value < 1 for row in values for value in row)
    return has_fractions and all(abs(sum(row) - 1) < 0.01 for row in values)


def _settle_images(sheet: Sheet) -> None:
    """Tell by the first rows which column names images, since `file` and `frame` may."""
    places, top = sheet.places, list(itertools.islice(sheet.cells.values(), 5))
    for column in ("image", "frame", "video"):
        if column in places and any(IMAGE.fullmatch(cells[places[column]]) for cells in top):
            places["image"] = places.pop(column)
            return
        if column == "image":
            places.pop(column, None)


def _settle_units(sheet: Sheet) -> None:
    """Take a column that the user has named as one of frames, if its header says so."""
    places = sheet.places
    for column, as_frames in _AS_FRAMES.items():
        if column in places and unit_of(sheet.header[places[column]]) == "frames":
            places[as_frames] = places.pop(column)
    # A `unit` may also be a hospital's ward.
    if "unit" in places and not any(unit_named(c[places["unit"]]) for c in sheet.cells.values()):
        del places["unit"]


def holds_labels(sheet: Sheet, named: Named) -> bool:
    """Tell a table of labels from others, such as one of videos with a `time` or an `offset`."""
    keys, has = set(map(header_key, sheet.header)), sheet.places.keys()
    if sheet.path.stem.lower() == "videos" and "video" in has:
        # It may have any further columns. Only labels give a video several times.
        videos = [cells[sheet.places["video"]] for cells in sheet.cells.values()]
        is_timed = bool(has & _TIMES and keys & LABEL_KEYS) and "files" not in keys
        return is_timed and (len(set(videos)) < len(videos) or len(keys) <= 4)
    if "video" in has and keys & {"phase", *PARTS}:
        return True
    if not has & _TIMES:
        return False
    if any({start, end} <= has for start, end in INTERVALS[:3]):
        return True
    if "video" not in has and sheet.path.suffix.lower() != ".txt":
        return True
    of_labels = (names for key, names in named.items() if key not in PLACING | FACTS)
    if keys & set(map(header_key, itertools.chain(*of_labels))):
        return True
    if has & FACTS.keys():
        return bool(keys & set(LABELS))
    first = next(iter(sheet.cells.values()), [])
    others = [cell for k, cell in enumerate(first) if k not in sheet.places.values()]
    return bool(keys & LABEL_KEYS) or (any(others) and set(others) <= {"0", "1", ""})


def no_times(sheet: Sheet) -> str:
    return (
        f"{sheet.path}: needs a header with start and end, start_frame and end_frame, or one of "
        f"start, frame and image. It has {some(map(repr, filter(None, sheet.header)), 20):.400}. "
        "If your columns have other names, give them, as in --set data.columns.start=NAME"
    )
