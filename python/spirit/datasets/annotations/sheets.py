"""Tables that people make: intervals, start times, or a row per frame or image."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from spirit.datasets.annotations import boris
from spirit.datasets.annotations.columns import LABELS, LIKE_PHASES, PARTS, Named
from spirit.datasets.annotations.reviews import review_places, source_of
from spirit.datasets.annotations.rows import LabelTable, Row, Time
from spirit.datasets.annotations.times import Times
from spirit.datasets.annotations.videos import IMAGE, Videos
from spirit.datasets.catalogue import FACTS
from spirit.datasets.classes import name_key
from spirit.datasets.records import Dataset
from spirit.datasets.spreadsheet import Sheet, find_columns, header_key, headers_of, read_sheets
from spirit.errors import InputError, some


def _with_units(*names: str) -> tuple[str, ...]:
    units = ("", "s", "sec", "seconds", "ms", "msec", "timecode", "tc")
    return tuple(name + unit for unit in units for name in names)


# The columns that say where and when a row applies.
PLACING = {
    "video": ("videoid", "videoname", "videofile", "file", "filename", "recording", "path"),
    "start": _with_units("start", "starttime", "begin", "begintime", "onset", "from"),
    "end": _with_units("end", "endtime", "stop", "stoptime", "offset", "to"),
    "start_frame": ("framestart", "firstframe", "beginframe", "fromframe"),
    "end_frame": ("frameend", "lastframe", "stopframe", "toframe"),
    "duration": _with_units("duration"),
    "frame": ("frameno", "framenumber", "framenum", "frameid", "frameindex", "frameidx"),
    "time": (*_with_units("time", "timestamp"), "second", "seconds", "timecode"),
    "image": ("imagename", "imagefile", "imagepath", "img", "framepath", "path", "filename"),
    "annotator": ("rater", "coder", "observer", "labeller", "labeler"),
}
# `predict --segments` writes it, and it is no label.
_SCORE = {"score": ()}
_TIMES = {"start", "end", "start_frame", "end_frame", "frame", "time", "image"}
_LABEL_KEYS = {*LABELS, *(name for names in LABELS.values() for name in names), *LIKE_PHASES}
_TOTAL = re.compile(r"(grand |sub-?)?totals?|sum|mean|average|gesamt|summe|totale|totaal")


def open_sheets(path: Path, named: Named) -> list[Sheet]:
    """Read a file's tables, with the places of all columns but those of labels."""
    headers = headers_of(PLACING | FACTS | boris.COLUMNS)
    sheets = read_sheets(path, [*headers, *_LABEL_KEYS, *itertools.chain(*named.values())])
    taken = {header_key(name) for names in named.values() for name in names}
    given = {
        column: header_key(names[0]) for column, names in named.items() if column not in LABELS
    }
    for sheet in sheets:
        if places := review_places(sheet):
            # `named` describes the user's own files, in which `start` may count frames.
            sheet.places.update(places)
            continue
        keys = [header_key(cell) for cell in sheet.header]
        free = ["" if key in taken else key for key in keys]
        sheet.places.update(find_columns(path, free, PLACING | FACTS | _SCORE))
        for column, key in given.items():
            if key in keys:
                sheet.places[column] = keys.index(key)
        _settle_images(sheet)
        if given.keys() & {"start_frame", "frame"} & sheet.places.keys():
            for column in ("start", "end", "time"):
                sheet.places.pop(column, None)
    return sheets


def _settle_images(sheet: Sheet) -> None:
    """Tell by the first rows which column names images, since `file` and `frame` may."""
    places, top = sheet.places, list(itertools.islice(sheet.cells.values(), 5))
    for column in ("image", "frame", "video"):
        if column in places and any(IMAGE.fullmatch(cells[places[column]]) for cells in top):
            places["image"] = places.pop(column)
            return
        if column == "image":
            places.pop(column, None)


def holds_labels(sheet: Sheet, named: Named) -> bool:
    """Tell a table of labels from others, such as one of videos with a `time` or an `offset`."""
    keys, has = set(map(header_key, sheet.header)), sheet.places.keys()
    if "video" in has and keys & {"phase", *PARTS}:
        return True
    if not has & _TIMES:
        return False
    if {"start", "end"} <= has or {"start_frame", "end_frame"} <= has:
        return True
    if "video" not in has and sheet.path.suffix.lower() != ".txt":
        return True
    if keys & {header_key(name) for kind in LABELS for name in named.get(kind, ())}:
        return True
    if has & FACTS.keys():
        return bool(keys & set(LABELS))
    first = next(iter(sheet.cells.values()), [])
    others = [cell for k, cell in enumerate(first) if k not in sheet.places.values()]
    return bool(keys & _LABEL_KEYS) or (bool(others) and set(others) <= {"0", "1"})


def tidy_rows(dataset: Dataset, sheet: Sheet, videos: Videos) -> None:
    """Leave out the rows that sum up the others, and fill the video in below a merged cell."""
    place, above = sheet.places.get("video"), ""
    for row, cells in list(sheet.cells.items()):
        lead = ("" if place is None else cells[place]) or next(filter(None, cells))
        word = "" if lead.isdigit() else name_key(lead).rstrip(": ")
        if word and _TOTAL.fullmatch(word) and not videos.path(word):
            dataset.warn(f"{sheet.path}: {sheet.where(row)} is taken as a total, and left out")
            del sheet.cells[row]
        elif place is not None and cells[place]:
            above = cells[place]
        elif place is not None and above and sheet.places.keys() & {"start", "start_frame"}:
            dataset.warn(f"{sheet.path}: {sheet.where(row)} names no video, so takes that above")
            cells[place] = above


def label_table(dataset: Dataset, sheet: Sheet, videos: Videos) -> LabelTable:
    """Parse a sheet. Its faulty rows become errors of their videos."""
    table, start, end = _form(sheet)
    times, places, label_places = Times(sheet, videos), sheet.places, _label_places(sheet)
    table.columns = list(label_places)
    only_video = None if "video" in places else _only_video(sheet, videos)
    runs = _frame_runs(sheet) if start == "frame" else {}
    if runs:
        table.points = None

    def read(row: int, column: str, video: str) -> Time:
        if table.unit == "frames":
            return times.frame(row, column)
        return times.seconds(row, column, video)

    for row in runs or sheet.cells:
        cells, video = sheet.cells[row], None
        try:
            video = only_video or videos.in_cell(sheet, row, cells[places["video"]])
            first: Time
            if start == "image":
                in_name, first = _image(sheet, row, videos)
                video = in_name if only_video and in_name else video
            else:
                first = read(row, start, video)
            stop = read(row, end, video) if end else None
            if runs:
                stop = first + runs[row]
            elif stop is not None and end == "duration":
                stop += first
            elif stop is not None and end and stop < first:
                ends, starts = cells[places[end]], cells[places[start]]
                raise sheet.fault(row, f"ends at {ends}, before it starts at {starts}")
        except InputError as error:
            dataset.error(str(error), video)
            continue
        labels = {name: cells[k] for name, k in label_places.items()}
        annotator = cells[places["annotator"]] if "annotator" in places else ""
        source = source_of(sheet, cells)
        table.rows.append(Row(sheet.where(row), video, first, stop, labels, annotator, "", source))
    if end == "end_frame" and not _ends_are_exclusive(table.rows):
        table.rows = [row._replace(end=(row.end or 0) + 1) for row in table.rows]
    return table


def _label_places(sheet: Sheet) -> dict[str, int]:
    """Return the columns that may hold labels: all that have no other use."""
    places = {}
    for k, name in enumerate(sheet.header):
        if name in places and header_key(name) in _LABEL_KEYS:
            raise InputError(f"{sheet.path}: has two columns for {name}; keep one")
        if k not in sheet.places.values():
            places[name or f"column {k + 1}"] = k
    return places


def _only_video(sheet: Sheet, videos: Videos) -> str:
    """Return the video of a sheet without a column for it, by the sheet's name or the file's."""
    is_default = re.fullmatch(r"(?i)(sheet|tabelle|feuil|hoja|foglio) ?\d+", sheet.name)
    is_video = videos.path(sheet.name) or (re.search(r"\d", sheet.name) and not is_default)
    return videos.of_file(sheet.path, sheet.name if is_video else "")


def _frame_runs(sheet: Sheet) -> dict[int, int]:
    """Return the first row and the length of each run of successive frames with equal rows.

    An hour's 90,000 rows are then parsed as a few. If most rows start a run, return nothing.
    """
    place = sheet.places["frame"]
    runs: dict[int, int] = {}
    first = 0
    following = ""
    before: list[str] = []
    for row, cells in sheet.cells.items():
        frame, others = cells[place].lstrip("0"), cells[:place] + cells[place + 1 :]
        if following and frame == following and others == before:
            runs[first] += 1
        else:
            first, before = row, others
            runs[row] = 1
        following = str(int(frame or 0) + 1) if cells[place].isdecimal() and len(frame) < 13 else ""
    return runs if 2 * len(runs) <= len(sheet.cells) else {}


def _form(sheet: Sheet) -> tuple[LabelTable, str, str | None]:
    """Return an empty table of the sheet's form, and its columns of starts and of ends."""
    table, has = LabelTable(sheet.path, [], sheet=sheet.name), sheet.places
    for start, end in (("start", "end"), ("start_frame", "end_frame"), ("start", "duration")):
        if start in has and end in has:
            table.unit = "frames" if start == "start_frame" else "seconds"
            table.needs_labels = True
            return table, start, end
    if not has.keys() & {"end", "end_frame"}:
        if "image" in has:
            table.unit, table.points = "images", "samples"
            return table, "image", None
        for start in ("start", "start_frame", "frame", "time"):
            if start in has:
                table.unit = "frames" if start.endswith("frame") else "seconds"
                table.points = "starts" if start.startswith("start") else "either"
                return table, start, None
    raise InputError(no_times(sheet))


def no_times(sheet: Sheet) -> str:
    return (
        f"{sheet.path}: needs a header with start and end, start_frame and end_frame, or one of "
        f"start, frame and image. It has {some(map(repr, filter(None, sheet.header)), 20):.400}. "
        "Name yours as in --set data.columns.start=NAME"
    )


def _image(sheet: Sheet, row: int, videos: Videos) -> tuple[str | None, int]:
    try:
        return videos.of_image(sheet.cells[row][sheet.places["image"]])
    except ValueError as error:
        raise sheet.fault(row, f"is of no use: {error}") from None


def _ends_are_exclusive(rows: list[Row]) -> bool:
    """A range includes its last frame, unless ranges meet by sharing a frame number."""
    starts = {(row.video, row.start) for row in rows}
    ends = {(row.video, row.end or 0) for row in rows}
    abut = any((video, end + 1) in starts for video, end in ends)
    return bool(starts & ends) and not abut and all(row.start != row.end for row in rows)
