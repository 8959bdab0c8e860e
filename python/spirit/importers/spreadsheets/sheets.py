"""The intervals in a table: rows with a start and an end, starts alone, or frames or images."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from spirit.data.labels.classes import name_key
from spirit.data.labels.run_lengths import runs
from spirit.data.labels.tables import Sheet, header_key, says_total
from spirit.data.records import PLURALS, Dataset
from spirit.errors import InputError
from spirit.importers.answers import setting
from spirit.importers.columns import ABSENT, PRESENT
from spirit.importers.label_file import NO_END, LabelFile, Time
from spirit.importers.spreadsheets.headers import INTERVALS, LABEL_KEYS, PLACING, no_times
from spirit.importers.spreadsheets.makers import makers, review_places, reviewers, stamp_of
from spirit.importers.spreadsheets.notes import noted_rates
from spirit.importers.spreadsheets.stop_rows import named_keys, read_edges, require_no_stops
from spirit.importers.spreadsheets.times import TIMECODE, Times
from spirit.importers.spreadsheets.units import unit_of
from spirit.importers.videos import Videos

# These say who made a row or when it applies, and are no labels even where they are not read.
_NO_LABELS = {"score", "source", "filepath"}
_NO_LABELS |= {key for column in PLACING if column != "image" for key in PLACING[column]}
# Beside a column of ends, this one may shift the times, so it gets a notice.
_NO_LABELS.remove("offset")
# The header of a column that says whether a row's label applies at all.
_PRESENCE = re.compile(
    r"(is)?(present|presence|visible|inview|seen|observed|occurred|status|value|flag)"
    r"(01|10|yn|yesno)?"
)
_SHOWS, _DOES_NOT_SHOW = {*PRESENT, "y", "present"}, {*ABSENT, "n", "absent"}
_NO_TIME = re.compile(r"[-\u2013\u2014/]*|n/?a|nan|none", re.IGNORECASE)


def tidy_rows(dataset: Dataset, sheet: Sheet, videos: Videos) -> None:
    """Leave out totals and remarks, and fill in what was not typed again."""
    place, above = sheet.places.get("video"), ""
    starts = [sheet.places[key] for key in ("start", "start_frame") if key in sheet.places]
    annotator, annotators = sheet.places.get("annotator"), dict[str, str]()
    for row, cells in list(sheet.cells.items()):
        video, filled = "" if place is None else cells[place], list(filter(None, cells))
        has_start = all(map(cells.__getitem__, starts))
        # The word for a total stands for the video's name or, in a row without a start, anywhere.
        if _has_total([video or filled[0]] if has_start else filled, videos):
            dataset.warn(f"{sheet.path}: {sheet.where(row)} is taken as a total, and left out")
            del sheet.cells[row]
            continue
        is_sentence = len(filled) == 1 and " " in filled[0]
        is_remark = _is_heading(filled, video) or (
            is_sentence and _has_words_for_start(cells, starts)
        )
        if is_sentence or is_remark:
            # Any other lone sentence stays a row too: it may be a label that did not occur.
            sheet.remarks.append(" ".join(filled))
        if is_remark:
            del sheet.cells[row]
            continue
        if video:
            above = video
        elif place is not None and above and starts:
            dataset.warn(
                f"{sheet.path}: {sheet.where(row)} names no video, so it takes the one above"
            )
            cells[place] = above
        if annotator is not None:
            cells[annotator] = annotators[above] = cells[annotator] or annotators.get(above, "")


def _is_heading(filled: list[str], video: str) -> bool:
    """`Rater:,Anna` is a heading and its text. `Dissection:,0:30` may be a label and its start."""
    if len(filled) != 2 or not filled[0].endswith(":"):
        return False
    return filled[0] == video or not filled[1][0].isdigit()


def _has_words_for_start(cells: list[str], starts: list[int]) -> bool:
    return any(cells[place][:1].isalpha() for place in starts)


def _has_total(cells: list[str], videos: Videos) -> bool:
    return any(not videos.path(name_key(cell).rstrip(": ")) for cell in filter(says_total, cells))


def read(dataset: Dataset, sheet: Sheet, videos: Videos) -> LabelFile:
    """Parse a sheet. Its faulty rows become errors of their videos."""
    file, start, end = _form(sheet)
    places, label_places = sheet.places, _label_places(sheet, videos)
    file.names_tracks = "track" in places
    file.is_review = not file.names_tracks and bool(review_places(sheet))
    if not file.is_ours and (edge_column := read_edges(sheet, file, label_places)):
        del label_places[edge_column]
    if not file.names_tracks:
        file.columns = dict.fromkeys(label_places)
    if not file.is_ours:
        _require_labels_to_apply(sheet, label_places, videos)
    timed = _timed_rows(dataset, sheet, videos, file, start, end)
    rates = [] if videos.answers.fps else noted_rates(sheet)
    if rates and _counts_frames(sheet, file, start):
        _require_own_rates(sheet, rates, {video for video, _, _ in timed.values()}, videos)
    if file.marks == "starts" and not file.edges and not videos.answers.marks:
        starts = {row: first for row, (_, first, _) in timed.items()}
        _require_no_ends(sheet, starts, label_places, start.replace("start", "end"))
        require_no_stops(sheet, label_places, videos)
    maker = makers(sheet, file.is_review)
    by_reviewer = reviewers(sheet, {row: video for row, (video, _, _) in timed.items()})
    for row, (video, first, stop) in timed.items():
        cells = sheet.cells[row]
        labels = {name: cells[k] for name, k in label_places.items()}
        annotator = cells[places["annotator"]] if "annotator" in places else by_reviewer[row]
        with dataset.collecting(video):
            if file.is_review:
                file.stamps[video, annotator] = stamp_of(
                    sheet, row, file.stamps.get((video, annotator))
                )
            if file.names_tracks:
                labels = {_track_name(sheet, row): cells[places["label"]]}
            if _did_not_occur(sheet, row, start, end):
                # Somebody has looked for it.
                labels = {name: "" for name, cell in labels.items() if cell}
                file.add(sheet.where(row), video, 0, 0, labels, annotator)
            else:
                file.add(sheet.where(row), video, first, stop, labels, annotator, maker(row))
            if "fps" in places and file.unit == "frames":
                _note_rate(sheet, row, file, video, videos)
    return file


def _timed_rows(
    dataset: Dataset, sheet: Sheet, videos: Videos, file: LabelFile, start: str, end: str | None
) -> dict[int, tuple[str, Time, Time]]:
    """Return each row's video, start and end, from the columns `start` and `end`."""
    times, places = Times(sheet, videos), sheet.places
    only_video = None if "video" in places else _only_video(sheet, videos)
    lengths = _frame_runs(sheet) if (start, end) == ("frame", None) else {}
    if lengths:
        file.marks = "samples"
    if file.unit == "seconds" and not file.is_ours:
        _require_whole_times(sheet, start)
        file.unit_is_guessed = times.unit_is_guessed

    def time(row: int, column: str, video: str) -> Time:
        if file.unit == "frames":
            return times.frame(row, column)
        return times.seconds(row, column, video)

    def end_of(row: int, video: str, first: Time) -> Time:
        if not end:
            return first + lengths[row] if lengths else NO_END
        stop = time(row, end, video)
        if end == "duration":
            return first + stop
        if stop < first:
            ends, starts = sheet.cells[row][places[end]], sheet.cells[row][places[start]]
            raise sheet.fault(row, f"ends at {ends}, before it starts at {starts}")
        return stop

    timed: dict[int, tuple[str, Time, Time]] = {}
    absent: dict[int, tuple[str, Time, Time]] = {}
    for row in lengths or sheet.cells:
        video = None
        try:
            video = only_video or videos.in_cell(sheet, row, sheet.cells[row][places["video"]])
            if _did_not_occur(sheet, row, start, end):
                absent[row] = video, 0, 0
            elif start == "image":
                in_name, number = _image(sheet, row, videos)
                timed[row] = in_name if only_video and in_name else video, number, NO_END
            else:
                first = time(row, start, video)
                timed[row] = video, first, end_of(row, video, first)
        except InputError as error:
            dataset.error(str(error), video)
    if end == "end_frame" and _includes_last_frames(timed):
        timed = {row: (video, first, last + 1) for row, (video, first, last) in timed.items()}
    return timed | absent


def _did_not_occur(sheet: Sheet, row: int, start: str, end: str | None) -> bool:
    """Whether a template's row has dashes, or nothing, for its times."""
    if not end:
        return False
    return all(_NO_TIME.fullmatch(sheet.cells[row][sheet.places[key]]) for key in (start, end))


def _includes_last_frames(timed: Mapping[int, tuple[str, Time, Time]]) -> bool:
    """A range includes its last frame, unless ranges meet by sharing a frame number."""
    starts = {(video, first) for video, first, _ in timed.values()}
    ends = {(video, last) for video, _, last in timed.values()}
    abut = any((video, last + 1) in starts for video, last in ends)
    has_single_frames = any(first == last for _, first, last in timed.values())
    return abut or has_single_frames or not starts & ends


def _require_whole_times(sheet: Sheet, column: str) -> None:
    """Refuse a time that is spread over columns, such as `start_min` and `start_sec`."""
    place = sheet.places[column]
    cells = [cells[place] for cells in sheet.cells.values()]
    if not all(cell.isdecimal() and len(cell) <= 2 and int(cell) < 60 for cell in cells if cell):
        return
    for k, header in enumerate(sheet.header):
        is_larger_part = unit_of(header) in ("min", "h") and header_key(header) in PLACING[column]
        if k != place and is_larger_part:
            raise InputError(
                f"{sheet.path}: has its times in both {header!r} and {sheet.header[place]!r}. Keep "
                "one column for each time, in seconds or as h:mm:ss"
            )


def _note_rate(sheet: Sheet, row: int, file: LabelFile, video: str, videos: Videos) -> None:
    """Keep the rate in a column `fps`, unless it is the video's own, whose timestamps are exact."""
    text = sheet.cells[row][sheet.places["fps"]].replace(",", ".")
    if not text:
        return
    if not re.fullmatch(r"\d{1,3}(\.\d{1,20})?", text) or float(text) < 0.001:
        raise sheet.fault(row, f"has fps {text!r:.40}, which is no frame rate")
    rate = Fraction(text).limit_denominator(1001)
    own = videos.rate(video) if videos.file(video) else None
    if not own or _rates_differ(rate, own):
        file.rates[video] = rate


def _rates_differ(written: Fraction, own: Fraction) -> bool:
    """A rate that is written as 29.97, or as 30, is still that of a video at 30000/1001."""
    return abs(written / own - 1) > 0.002


def _counts_frames(sheet: Sheet, file: LabelFile, start: str) -> bool:
    """Whether its times are frame numbers or timecodes that count at the video's own rate."""
    if file.unit == "frames":
        return "fps" not in sheet.places
    return any(TIMECODE.fullmatch(cells[sheet.places[start]]) for cells in sheet.cells.values())


def _require_own_rates(sheet: Sheet, rates: list[Fraction], ids: set[str], videos: Videos) -> None:
    """Ask if the sheet's notes name a frame rate, and a video that it labels has another."""
    for id in sorted(ids):
        own = videos.rate(id) if videos.file(id) else None
        if own and all(_rates_differ(rate, own) for rate in rates):
            other = rates[0]
            raise InputError(
                f"{sheet.path}: mentions {float(other):g} frames a second, and {id} has "
                f"{float(own):.5g}. Give the rate at which its frames are counted, as in "
                f"{setting('fps', f'{float(other):g}')}"
            )


def _require_labels_to_apply(sheet: Sheet, places: Mapping[str, int], videos: Videos) -> None:
    """Refuse rows such as `hook,0`, which name a label and say that it does not show."""
    read = LABEL_KEYS | named_keys(videos)
    if not any(header_key(name) in read for name in places):
        return
    for name, place in places.items():
        if header_key(name) in read or not _PRESENCE.fullmatch(header_key(name)):
            continue
        texts = {row: cells[place].lower() for row, cells in sheet.cells.items() if cells[place]}
        absent = [row for row, text in texts.items() if text in _DOES_NOT_SHOW]
        if absent and set(texts.values()) <= _SHOWS | _DOES_NOT_SHOW:
            raise sheet.fault(
                absent[0],
                f"has {name} {texts[absent[0]]}, but a label counts wherever it has a row. Keep "
                "only the rows in which it shows, or give each label a column of 0 and 1",
            )


def _require_no_ends(
    sheet: Sheet, starts: Mapping[int, Time], places: Mapping[str, int], key: str
) -> None:
    """Ask about a column whose times all lie after the rows' starts."""
    for name, place in places.items():
        cells = [(start, sheet.cells[row][place]) for row, start in starts.items()]
        are_later = [_is_later(cell, start) for start, cell in cells if cell]
        if are_later and all(are_later) and header_key(name) not in LABEL_KEYS:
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


def _track_name(sheet: Sheet, row: int) -> str:
    name = sheet.cells[row][sheet.places["track"]].lower()
    if not name or name in ("instruments", "verbs", "targets", "ontology"):
        raise sheet.fault(row, f"needs a track, such as {', '.join(PLURALS)}")
    return next((track for track, plural in PLURALS.items() if name == plural), name)


def _label_places(sheet: Sheet, videos: Videos) -> dict[str, int]:
    """Return the columns that may hold labels: all that have no other use."""
    places = {}
    no_labels = _NO_LABELS - named_keys(videos)
    for k, name in enumerate(sheet.header):
        if name in places and header_key(name) in LABEL_KEYS:
            raise InputError(f"{sheet.path}: has two columns for {name}; keep one")
        if k not in sheet.places.values() and header_key(name) not in no_labels:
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
    texts = [cells[place] for cells in sheet.cells.values()]
    frames = np.array([int(text) if text.isdecimal() and len(text) < 13 else -2 for text in texts])
    others = ["\t".join(cells[:place] + cells[place + 1 :]) for cells in sheet.cells.values()]
    starts, stops = runs(np.array(others, object), breaks=np.diff(frames, prepend=-2) != 1)
    if 2 * len(starts) > len(sheet.cells):
        return {}
    rows = list(sheet.cells)
    return {rows[first]: int(stop - first) for first, stop in zip(starts, stops, strict=True)}


def _form(sheet: Sheet) -> tuple[LabelFile, str, str | None]:
    """Return an empty file of the sheet's form, and its columns of starts and of ends."""
    file, has = LabelFile(sheet.path, sheet.name), sheet.places
    for start, end in INTERVALS:
        if start in has and end in has:
            file.unit = "frames" if start.endswith("frame") else "seconds"
            file.needs_labels = True
            return file, start, end
    if not has.keys() & {"end", "end_frame"}:
        if "image" in has:
            file.unit, file.marks = "images", "samples"
            return file, "image", None
        for start in ("start", "start_frame", "frame", "time"):
            if start in has:
                file.unit = "frames" if start.endswith("frame") else "seconds"
                file.marks = "starts" if start.startswith("start") else None
                return file, start, None
    raise InputError(no_times(sheet))


def _image(sheet: Sheet, row: int, videos: Videos) -> tuple[str | None, int]:
    try:
        return videos.of_image(sheet.cells[row][sheet.places["image"]])
    except ValueError as error:
        raise sheet.fault(row, f"is of no use: {error}") from None
