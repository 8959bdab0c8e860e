"""Which columns, tiers or tracks of a label file hold which labels."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from spirit.data.labels.stretches import length
from spirit.data.labels.tables import header_key
from spirit.data.labels.tracks import Track
from spirit.data.records import Dataset
from spirit.errors import InputError, some, suggestion
from spirit.importers.label_file import NO_END, LabelFile

PARTS = ("instrument", "verb", "target")
LABELS = {
    "phase": ("phases", "phasename", "phaselabel", "surgicalphase", "phaseid"),
    "instrument": ("tool", "instruments", "tools"),
    "verb": ("verbs",),
    "target": ("targets",),
    "event": ("events",),
    "triplet": ("triplets",),
}
_STEPS = ["step", "steps", "stepname", "stepid"]
# One of these holds the phases of a file that has no other labels.
LIKE_PHASES = ("step", "steps", "label", "labels", "class", "stage", "activity", "annotation")
# In a review, any other header is the name of its track.
_ANY_LABELS = ("label", "labels", "class", "annotation")
# The cells of a column that is itself an event.
PRESENT = ("1", "1.0", "true", "yes", "x")
ABSENT = ("0", "0.0", "false", "no", "")
# The column of CVAT's boxes and outlines, which are usually drawn around tools.
SHAPES = "shapes"
# Unnamed labels are taken as phases only if they cover this share of the time that they span.
_PHASES_SHARE, _SHAPES_SHARE = 0.5, 0.95

# `data.columns`: the headers that the user gives for a key. Only `event` may have several.
Named = Mapping[str, Sequence[str]]


def choose_columns(dataset: Dataset, file: LabelFile, named: Named) -> dict[str, list[str]]:
    """Return the columns of each track that a file has. `named` holds those of labels alone."""
    if file.names_tracks:
        return _own_tracks(file, named)
    found = {}
    for key in named:
        if columns := [column for name in named[key] if (column := _only(file, key, [name]))]:
            found[key] = columns
    for key, others in LABELS.items():
        column = None if key in named else _only(file, key, [key, *others])
        if column and not any(column in columns for columns in found.values()):
            found[key] = [column]
    first = next(iter(file.columns), "")
    if file.is_review and not found and first.lower() not in ("", *_ANY_LABELS):
        return {first.lower(): [first]}
    by_content = {} if found else _by_content(dataset, file, named)
    found = found or by_content
    if not file.is_review:
        for key in found.keys() & {"phase", "event"}:
            dataset.settled[f"columns.{key}"].add(tuple(by_content.get(key, ())) or None)
    chosen = _by_track(file, found)
    if not chosen:
        raise InputError(_no_labels(file, named))
    read = {column for columns in chosen.values() for column in columns}
    step = None if "step" in chosen else _only(file, "step", _STEPS)
    if step and step not in read:
        chosen["step"] = [step]
        read.add(step)
    if unread := _unread(file, read):
        dataset.warn(
            f"{file.path}: these are not read: {some(unread, 20)}. To learn one, "
            "name it in data.columns.phase or data.columns.event"
        )
    return chosen


def _unread(file: LabelFile, read: set[str]) -> list[str]:
    """Return the columns that hold labels and are not read."""
    unread = [column for column in _filled(file) if column not in read]
    if file.default in unread:
        # A tool's default column repeats what its other columns say in more detail.
        others = (column for column in file.columns if column != file.default)
        repeated = {i.place for column in others for i in file.intervals(column) if i.name}
        if all(i.place in repeated for i in file.intervals(file.default) if i.name):
            unread.remove(file.default)
    return unread


def _own_tracks(file: LabelFile, named: Named) -> dict[str, list[str]]:
    """Each column is a track, unless the user wants it as the phases or the events."""
    tracks = {column: [column] for column in file.columns}
    for key in named.keys() & {"phase", "event"}:
        if columns := [column for name in named[key] for column in _matching(file, name)]:
            tracks = {name: own for name, own in tracks.items() if name not in columns}
            tracks[key] = columns
    return tracks


def holds_flags(file: LabelFile, column: str) -> bool:
    """Whether a column says yes or no, as one for each tool does."""
    return all(interval.name.lower() in PRESENT + ABSENT for interval in file.intervals(column))


def _by_content(dataset: Dataset, file: LabelFile, named: Named) -> dict[str, list[str]]:
    """Find the labels of a file whose columns are not named for them."""
    filled = _filled(file)
    if "phase" not in named:
        if likely := _only(file, "phase", list(LIKE_PHASES)):
            return {"phase": [likely]}
        if file.default:
            return _as_phases(dataset, file, file.default)
    if filled and "event" not in named and all(holds_flags(file, column) for column in filled):
        return {"event": filled}
    if len(filled) == 1 and file.noun != "column" and not named:
        return _as_phases(dataset, file, filled[0])
    return {}


def _as_phases(dataset: Dataset, file: LabelFile, column: str) -> dict[str, list[str]]:
    """Take a tool's unnamed labels as phases if they follow one another as phases do, or ask.

    Between two phases nothing is known, whereas between two events nothing shows.
    """
    as_phases, as_events = (
        "--set " + shlex.quote(f"data.columns.{track}={column}") for track in ("phase", "event")
    )
    are_shapes = column == SHAPES
    labelled = spanned = 0.0
    reaches_an_end = not file.shown
    for (video, _), tiers in file.tiers.items():
        named = [i for i in tiers.get(column, ()) if i.name and i.end != NO_END]
        if stretches := Track.of(named).stretches():
            first, last = stretches[0][0], stretches[-1][1]
            labelled += length(stretches)
            spanned += last - first
            start, end = file.shown.get(video, (first, last))
            reaches_an_end |= first <= start + file.step or last >= end - file.step
    least_share = _SHAPES_SHARE if are_shapes else _PHASES_SHARE
    if labelled < least_share * spanned or (are_shapes and not reaches_an_end):
        raise InputError(
            f"{file.path}: does not say what its {column!r} are, and much of the time has none. "
            f"Give {as_events} if they are tools or events, so that this time shows nothing, or "
            f"{as_phases} if they are phases, so that it is unlabelled"
        )
    if are_shapes:
        dataset.warn(
            f"{file.path}: its shapes follow one another as phases do, and are read as phases. If "
            f"they mark tools or events, give {as_events}"
        )
    return {"phase": [column]}


def _filled(file: LabelFile) -> list[str]:
    return [c for c in file.columns if any(interval.name for interval in file.intervals(c))]


def _by_track(file: LabelFile, found: dict[str, list[str]]) -> dict[str, list[str]]:
    chosen = {key: columns for key, columns in found.items() if key not in PARTS}
    parts = [part for part in PARTS if part in found]
    if len(parts) == len(PARTS):
        chosen["triplet"] = [found[part][0] for part in PARTS]
    elif parts == ["instrument"]:
        # Instruments alone say which are in view.
        chosen["event"] = chosen.get("event", []) + found["instrument"]
    elif parts and "triplet" not in chosen:
        missing = " or ".join(part for part in PARTS if part not in parts)
        raise InputError(
            f"{file.path}: has no {file.noun} for a triplet's {missing}; it has "
            f"{some(file.columns, 20)}. Name them in data.columns"
        )
    return chosen


def _matching(file: LabelFile, name: str) -> list[str]:
    """Return the columns of this name. Either part of `track.attribute` names it too."""
    key = header_key(name)
    whole = [column for column in file.columns if header_key(column) == key]
    if whole or file.noun in ("column", "category"):
        return whole
    return [column for column in file.columns if key in map(header_key, column.rsplit(".", 1))]


def _only(file: LabelFile, key: str, names: list[str]) -> str | None:
    """Return the column that has the first of these names to be found."""
    for name in names:
        found = _matching(file, name)
        if len(found) > 1:
            raise InputError(
                f"{file.path}: has more than one {file.noun} for {key}: {some(found)}. "
                f"Keep one, or name it in data.columns.{key}"
            )
        if found:
            return found[0]
    return None


def _no_labels(file: LabelFile, named: Named) -> str:
    found = some(file.columns, 20) or "none"
    if wanted := [name for names in named.values() for name in names]:
        hint = suggestion(wanted[0], file.columns)
        return f"{file.path}: has no {file.noun} {wanted[0]!r}; it has {found}{hint}"
    return (
        f"{file.path}: needs a {file.noun} named phase or event, or instrument, verb and target. "
        f"Beside the times it has {found}. Name yours with --set data.columns.phase=NAME"
    )
