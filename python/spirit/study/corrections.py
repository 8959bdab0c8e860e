"""Whether a person's corrections belong to the predictions that they are to replace."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spirit.data.labels.classes import name_key
from spirit.data.records import END_SLACK, Classes, Dataset, plural
from spirit.data.sampling import content_id
from spirit.data.sources.joined import Source, natural_key, parts_of, source_from
from spirit.data.sources.layout import attach_recordings, is_video
from spirit.data.sources.timeline import total_stated_seconds
from spirit.errors import InputError, log, some, suggestion
from spirit.evaluation.tasks import task_for
from spirit.loader import open_frames
from spirit.storage.manifest import Origin

# By how many seconds converting a video may change its length.
_COPY_SLACK = 0.5
# A copy is recognised by this many thumbnails, spread over the recording.
_THUMBNAILS, _THUMBNAIL_SIZE = 12, (16, 16)


def require_corrections_to_fit(
    labels: Dataset, predicted: Dataset, origins: Mapping[str, Origin]
) -> None:
    """Refuse corrections of another recording, and names that are probably misspelt."""
    _require_same_names(labels, predicted.ids)
    _require_same_recordings(labels, origins)
    for track in predicted.classes.tracks:
        _require_same_spelling(labels, predicted.classes, track)


def _require_same_names(labels: Dataset, predicted: Sequence[str]) -> None:
    """Refuse corrections of `video5`, which would leave the predictions of `video05` unchanged."""

    def loosely(id: str) -> tuple[str | int, ...]:
        pieces = natural_key(name_key(id))
        return tuple(re.sub(r"[\W_]", "", p) if isinstance(p, str) else p for p in pieces)

    known = set(map(name_key, predicted))
    alike = {loosely(id): id for id in predicted}
    for id, video in labels.videos.items():
        if video.tracks and name_key(id) not in known and (other := alike.get(loosely(id))):
            raise InputError(
                f"{labels.root}: corrects {id}, and the predictions have {other}. If they are one "
                f"video, spell them alike. If not, list {id} in data.drop"
            )


def _require_same_recordings(labels: Dataset, origins: Mapping[str, Origin]) -> None:
    """Refuse corrections that were made on another recording than the predicted one of its name."""
    predicted = {name_key(id): origin for id, origin in origins.items() if origin.content}
    beside = replace(labels, videos=dict(labels.videos), problems=[])
    attach_recordings(beside)
    for id, video in beside.videos.items():
        origin = predicted.get(name_key(id))
        if not (origin and origin.paths and is_video(Path(origin.paths[0]))):
            continue
        is_other_file = video.file and content_id(video.file) != origin.content
        stamped = [track.origin for track in video.tracks.values() if track.origin.stamp.footage]
        original = _still_there(origin) if is_other_file or stamped else None
        seconds = total_stated_seconds(parts_of(original)) if original else None
        if is_other_file and not (
            video.file and original and _is_copy(video.file, original, seconds)
        ):
            raise InputError(
                f"{video.file}: is not the recording that was predicted as {id}, so its labels "
                "cannot correct those predictions. Predict this recording or, if it is a copy "
                "of that one, put the labels in a folder of their own"
            )
        for saved in stamped:
            if seconds and abs(saved.stamp.footage - seconds) > END_SLACK:
                raise InputError(
                    f"{saved.path}: was made on a {id} that lasts {saved.stamp.footage:g} s, but "
                    f"the predicted one lasts {seconds:.0f} s. Name that recording's own "
                    "corrections"
                )


def _still_there(origin: Origin) -> Source | None:
    """Return a predicted recording, unless it has been moved or replaced."""
    paths = [Path(path) for path in origin.paths]
    if all(map(Path.is_file, paths)) and content_id(source_from(paths)) == origin.content:
        return source_from(paths)
    return None


def _is_copy(recording: Source, original: Source, seconds: float | None) -> bool:
    """A converted copy has other bytes, but the original's `seconds` and much its pictures."""
    own = total_stated_seconds(parts_of(recording))
    if not (own and seconds and abs(own - seconds) <= _COPY_SLACK):
        return False
    ours, theirs = (_changes(one, min(own, seconds)) for one in (recording, original))
    # For changes of equal size, this is a correlation of 0.5 or more. The 1 allows for noise in a
    # recording where nothing moves.
    return bool(np.mean((ours - theirs) ** 2) <= np.mean(ours**2 + theirs**2) / 2 + 1)


def _changes(recording: Source, seconds: float) -> NDArray[np.float64]:
    """Return thumbnails less their mean, since any two operations share their colour and border."""
    frames = open_frames(recording, fps=1, size=_THUMBNAIL_SIZE)
    last = min(int(seconds), len(frames)) - 1
    samples = np.linspace(0, max(last, 0), _THUMBNAILS).astype(int).tolist()
    thumbnails = np.asarray(frames.read(samples), np.float64)
    return thumbnails - thumbnails.mean(axis=0)


def _require_same_spelling(labels: Dataset, predicted: Classes, track: str) -> None:
    """Refuse a correction such as `clip`, which would become a phase beside `clipping`."""
    known = set(map(name_key, predicted.names(track)))
    own = set(map(name_key, labels.classes.names(track)))
    if not task_for(track).is_exclusive or not (new := sorted(own - known)):
        return
    suspects = [] if labels.has_class_lists else new
    for name, other in itertools.product(suspects, sorted(known - own)):
        has_same_numbers = re.findall(r"\d+", name) == re.findall(r"\d+", other)
        if has_same_numbers and (other.startswith(name) or suggestion(name, [other], 0.85)):
            raise InputError(
                f"{labels.root}: has the {track} {name!r}, and the predictions have {other!r}. If "
                "they are one, spell them alike. If not, list all classes in a classes.json there"
            )
    log.warning("%s: has %s that the model lacks: %s", labels.root, plural(track), some(new))
