"""Tables that people make: intervals, start times, or a row per frame or image."""

from __future__ import annotations

import itertools
import re
import shlex
from pathlib import Path

from spirit.data.catalogue import FACTS
from spirit.data.classes import name_key
from spirit.data.records import PLURALS, Dataset
from spirit.data.spreadsheet import Sheet, find_columns, header_key, headers_of, read_sheets
from spirit.errors import InputError, some
from spirit.importers import boris
from spirit.importers.answers import setting
from spirit.importers.columns import LABELS, LIKE_PHASES, PARTS, Named
from spirit.importers.reviews import makers, review_places
from spirit.importers.rows import LabelTable, Row, Time
from spirit.importers.times import Times
from spirit.importers.videos import IMAGE, Videos


def _with_units(*names: str) -> tuple[str, ...]:
    # ELAN exports "Begin Time - ss.msec" and "Begin Time - hh:mm:ss.ms".
    units = ("", "s", "sec", "seconds", "ms", "msec", "timecode", "tc", "ssmsec", "hhmmssms")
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
    "time": (*_with_units("time", "timestamp"), "second", "seconds", "sec", "timecode"),
    "image": ("imagename", "imagefile", "imagepath", "img", "framepath", "path", "filename"),
    "annotator": ("rater", "coder", "observer", "labeller", "labeler"),
}
# The header of `spirit data labels`.
TRACK_COLUMNS = ("video", "track", "start", "end", "label")
# These say who made a row or when it applies, and are no labels even where they are not read.
_NO_LABELS = {"score", "source", "filepath"}
_NO_LABELS |= {key for k in PLACING if k != "image" for key in PLACING[k]}
_NO_TIME = re.compile(r"[-\u2013\u2014/]*|n/?a|nan|none", re.IGNORECASE)
# The columns that may give an interval, the likeliest first.
_INTERVALS = (
    ("start", "end"),
    ("start_frame", "end_frame"),
    ("frame", "end_frame"),
    ("start", "duration"),
    ("time", "end"),
    ("time", "duration"),
)
_TIMES = {"start", "end", "start_frame", "end_frame", "frame", "time", "image"}
_LABEL_KEYS = {*LABELS, *(name for names in LABELS.values() for name in names), *LIKE_PHASES}
_TOTAL = re.compile(r"(grand |sub-?)?totals?|sum|mean|average|gesamt|summe|totale|totaal")


def open_sheets(path: Path, named: Named) -> list[Sheet]:
    """Read a file's tables, with the places of all columns but those of labels."""
    headers = headers_of(PLACING | FACTS | boris.COLUMNS)
    sheets = read_sheets(
        path, [*headers, *TRACK_COLUMNS, *_LABEL_KEYS, *itertools.chain(*named.values())]
    )
    taken = {header_key(name) for names in named.values() for name in names}
    given = {key: header_key(names[0]) for key, names in named.items() if key in PLACING | FACTS}
    for sheet in sheets:
        if boris.is_export(sheet):
            continue
        if places := _track_places(sheet) or review_places(sheet):
            # `named` describes the user's own files, in which `start` may count frames.
            sheet.places.update(places)
            continue
        keys = [header_key(cell) for cell in sheet.header]
        free = ["" if key in taken else key for key in keys]
        sheet.places.update(find_columns(path, free, PLACING | FACTS))
        for column, key in given.items():
            if key in keys:
                sheet.places[column] = keys.index(key)
        _settle_images(sheet)
        if given.keys() & {"start_frame", "frame"} & sheet.places.keys():
            for column in ("start", "end", "time"):
                sheet.places.pop(column, None)
    return sheets


def _track_places(sheet: Sheet) -> dict[str, int]:
    keys = [header_key(cell) for cell in sheet.header]
    if not all(keys.count(column) == 1 for column in TRACK_COLUMNS):
        return {}
    return {column: keys.index(column) for column in TRACK_COLUMNS}


def holds_scores(sheet: Sheet) -> bool:
    """Whether `spirit predict` wrote it, with a column of scores for each class."""
    first = next(iter(sheet.cells.values()), [])
    is_flags = set(first[3:]) <= {"0", "1"}
    return (
        sheet.header[:3] == ["video", "frame", "second"]
        and not is_flags
        and bool(re.fullmatch(r"[\d.e-]+", "".join(first[3:])))
    )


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
    if sheet.path.stem.lower() == "videos" and "video" in has:
        # It may have any further columns. Only labels give a video several times.
        videos = [cells[sheet.places["video"]] for cells in sheet.cells.values()]
        is_timed = bool(has & _TIMES and keys & _LABEL_KEYS) and "files" not in keys
        return is_timed and (len(set(videos)) < len(videos) or len(keys) <= 4)
    if "video" in has and keys & {"phase", *PARTS}:
        return True
    if not has & _TIMES:
        return False
    if any({start, end} <= has for start, end in _INTERVALS[:3]):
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
    return bool(keys & _LABEL_KEYS) or (bool(others) and set(others) <= {"0", "1"})


def tidy_rows(dataset: Dataset, sheet: Sheet, videos: Videos) -> None:
    """Leave out the rows that sum up the others, and fill in what was not typed again."""
    place, above = sheet.places.get("video"), ""
    annotator, annotators = sheet.places.get("annotator"), dict[str, str]()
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
        if annotator is not None:
            cells[annotator] = annotators[above] = cells[annotator] or annotators.get(above, "")


def label_table(dataset: Dataset, sheet: Sheet, videos: Videos) -> LabelTable:
    """Parse a sheet. Its faulty rows become errors of their videos."""
    table, start, end = _form(sheet)
    times, places, label_places = Times(sheet, videos), sheet.places, _label_places(sheet, videos)
    table.names_tracks = "track" in places
    table.is_review = not table.names_tracks and bool(review_places(sheet))
    maker = makers(sheet, table.is_review)
    only_video = None if "video" in places else _only_video(sheet, videos)
    runs = _frame_runs(sheet) if (start, end) == ("frame", None) else {}
    if runs:
        table.marks = "samples"

    def read(row: int, column: str, video: str) -> Time:
        if table.unit == "frames":
            return times.frame(row, column)
        return times.seconds(row, column, video)

    for row in runs or sheet.cells:
        cells, video = sheet.cells[row], None
        labels = {name: cells[k] for name, k in label_places.items()}
        try:
            video = only_video or videos.in_cell(sheet, row, cells[places["video"]])
            if table.names_tracks:
                labels = {_track_name(sheet, row): cells[places["label"]]}
            first: Time
            stop: Time | None
            if end and all(_NO_TIME.fullmatch(cells[places[key]]) for key in (start, end)):
                # A template's row for what did not occur. Somebody has looked for it.
                labels = {name: "" for name, cell in labels.items() if cell}
                table.rows.append(
                    Row(sheet.where(row), video, 0, 0, labels, _annotator(sheet, row))
                )
                continue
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
            who = _annotator(sheet, row), "", maker(row)
        except InputError as error:
            dataset.error(str(error), video)
            continue
        table.rows.append(Row(sheet.where(row), video, first, stop, labels, *who))
    if table.marks == "starts" and not videos.answers.marks:
        _require_no_ends(sheet, table, label_places, start.replace("start", "end"))
    named = (name for row in table.rows for name in row.labels)
    table.columns = list(dict.fromkeys(named) if table.names_tracks else label_places)
    if end == "end_frame":
        # Only the row for what did not occur has no label and no length.
        ranges = [row for row in table.rows if row.end or any(row.labels.values())]
        if not _ends_are_exclusive(ranges):
            absent = [row for row in table.rows if not (row.end or any(row.labels.values()))]
            table.rows = [row._replace(end=(row.end or 0) + 1) for row in ranges] + absent
    return table


def _require_no_ends(sheet: Sheet, table: LabelTable, places: dict[str, int], key: str) -> None:
    """Ask about a column whose times all lie after the rows' starts."""
    for name in (name for name in places if header_key(name) not in _LABEL_KEYS):
        cells = [(row.start, row.labels[name]) for row in table.rows if row.labels[name]]
        if cells and all(_is_later(cell, start) for start, cell in cells):
            raise InputError(
                f"{sheet.path}: its column {name!r} could hold the rows' ends. If so, give --set "
                f"{shlex.quote(f'data.columns.{key}={name}')}; if each row lasts until the next, "
                f"{setting('marks', 'starts')}"
            )


def _is_later(cell: str, start: Time) -> bool:
    if not re.fullmatch(r"\d+(:\d\d){0,2}([.,]\d+)?", cell):
        return False
    parts = reversed(cell.replace(",", ".").split(":"))
    return sum(float(part) * 60**k for k, part in enumerate(parts)) > max(start, 1)


def _annotator(sheet: Sheet, row: int) -> str:
    return sheet.cells[row][sheet.places["annotator"]] if "annotator" in sheet.places else ""


def _track_name(sheet: Sheet, row: int) -> str:
    name = sheet.cells[row][sheet.places["track"]].lower()
    if not name or name in ("instruments", "verbs", "targets", "ontology"):
        raise sheet.fault(row, f"needs a track, such as {', '.join(PLURALS)}")
    return next((track for track, plural in PLURALS.items() if name == plural), name)


def _label_places(sheet: Sheet, videos: Videos) -> dict[str, int]:
    """Return the columns that may hold labels: all that have no other use."""
    places = {}
    given = (
        [names] if isinstance(names, str) else names for names in videos.answers.columns.values()
    )
    wanted = set(map(header_key, itertools.chain(*given)))
    for k, name in enumerate(sheet.header):
        if name in places and header_key(name) in _LABEL_KEYS:
            raise InputError(f"{sheet.path}: has two columns for {name}; keep one")
        if k not in sheet.places.values() and header_key(name) not in _NO_LABELS - wanted:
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
    for start, end in _INTERVALS:
        if start in has and end in has:
            table.unit = "frames" if start.endswith("frame") else "seconds"
            table.needs_labels = True
            return table, start, end
    if not has.keys() & {"end", "end_frame"}:
        if "image" in has:
            table.unit, table.marks = "images", "samples"
            return table, "image", None
        for start in ("start", "start_frame", "frame", "time"):
            if start in has:
                table.unit = "frames" if start.endswith("frame") else "seconds"
                table.marks = "starts" if start.startswith("start") else None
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
