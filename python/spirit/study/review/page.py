"""index.html: one file with its data, style and script, which may load only the videos by it."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from spirit.data.records import Classes
from spirit.errors import InputError, log
from spirit.evaluation.predictions.spreadsheets import csv_text
from spirit.evaluation.reports.palette import class_colours
from spirit.evaluation.tasks import Task
from spirit.storage.cache import digest
from spirit.storage.files import check_format, write_text
from spirit.study.doubts import Doubt
from spirit.study.review import stretches
from spirit.study.review.copies import Copy

FORMAT, VERSION = "spirit-review", 3
_HERE = Path(__file__).parent
_SCRIPTS = ("corrections.js", "timeline.js", "notes.js", "raters.js", "saving.js", "page.js")
_STORED = re.compile(rf'content="{FORMAT} (\d+)".*?id="data">(.*?)</script>', re.DOTALL)
# A class whose score never reaches this is sent as zeros, which keeps the page small.
_LEAST_SCORE = 0.05
_NO_PREDICTION = 255
# Colours are sent for this many more classes, which a rater may add on the page.
_SPARE_COLOURS = 50
_NEVER_HIDDEN = "Not hidden: an earlier release made this copy"


@dataclass(frozen=True)
class Reviewed:
    """One recording on the page.

    Attributes:
        recording: Stands for the recording's content, and for how its seconds are counted.
        copy: The video to play, in the folder `videos` beside the page.
        values: [samples, C]: the scores, or NaN where there are none.
        labels: [samples, C]: what it is labelled with already, if anything.
        model: The name of the run that gave the scores.
        doubt: Why to check it. The page lists the most doubted first.
        raters: On a page that settles differences, each rater's labels as [samples, C].
        disputed: On such a page, [samples, C]: where they differ, and nobody has settled that.
    """

    id: str
    recording: str
    copy: Copy
    values: NDArray[np.floating]
    labels: NDArray[np.bool_] | None
    model: str = ""
    doubt: Doubt | None = None
    raters: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    disputed: NDArray[np.bool_] | None = None


class Page:
    """A review's page, to which recordings are added. None is ever taken off it.

    Args:
        threshold: None where a sample has exactly one class.
        overwrite: Take the place of a page that is not a review.
        links: The file of each track's page, by its title, if there are several.
        settles: It shows several raters' labels, and what is saved from it decides between them.
    """

    def __init__(
        self,
        path: Path,
        task: Task,
        classes: Classes,
        threshold: float | None,
        overwrite: bool = False,
        label_fps: int = 1,
        links: Mapping[str, str] | None = None,
        settles: bool = False,
    ) -> None:
        self._links = links or {}
        self._settles = settles
        self.path = path
        self._threshold = threshold
        self._overwrite = overwrite
        self._added: set[str] = set()
        columns, cells = task.segment_cells(classes)
        names = task.class_names(classes)
        self._classes = {
            "exclusive": threshold is None,
            "names": [name.replace(",", ", ") if len(columns) > 1 else name for name in names],
            "columns": columns,
            "fps": label_fps,
            "cells": [_as_csv(row) for row in cells],
        }
        self._data = self._read()
        self._is_saved = True

    def add(self, video: Reviewed) -> None:
        """Add a recording, or renew it. Another that has its name is renamed, and stays."""
        data = self._data
        videos = data["videos"]
        # Corrections are kept in the browser under this, so they outlast writing the page again.
        key = digest(data["key"], video.recording, len(video.values))
        new = _video(video, self._threshold) | {"key": key}
        places = [k for k, old in enumerate(videos) if (old["key"], old["name"]) == (key, video.id)]
        for old in videos:
            if old["id"] == video.id and old["key"] != key:
                _rename(old, {other["id"] for other in videos})
        if places:
            videos[places[0]] = new
        else:
            videos.append(new)
        self._added.add(video.id)
        self._is_saved = False

    def save(self) -> None:
        """Write the page, if anything has been added. It opens on the most doubted of those."""
        if self._is_saved:
            return
        videos = self._data["videos"]
        videos.sort(key=lambda video: -video["doubt"])
        self._data["opens"] = next(k for k, v in enumerate(videos) if v["id"] in self._added)
        _write(self.path, self._data, self._links)
        self._is_saved = True

    def copy_at(self, path: Path) -> Copy | None:
        """Return what the page knows of a copy that it plays."""
        videos = (video for video in self._data["videos"] if video["copy"] == _address(path))
        return next((Copy(path, video["hidden"], video["warning"]) for video in videos), None)

    def not_hidden(self) -> list[str]:
        """Name the recordings that were copied without a search for out-of-body frames."""
        videos = self._data["videos"]
        return [video["id"] for video in videos if video["warning"]]

    def _read(self) -> dict[str, Any]:
        """Return what the page holds now, or refuse one that cannot be added to."""
        key = digest(self.path.resolve(), self._classes["names"])
        cure = "choose another folder for --settle" if self._settles else "choose another --out"
        text = self.path.read_text("utf-8", "replace") if self.path.exists() else None
        if not (found := _STORED.search(text or "")):
            if text is not None and not self._overwrite:
                cure += "" if self._settles else ", or add --overwrite"
                raise InputError(f"{self.path}: is another page, which would be lost; {cure}")
            return self._classes | {"key": key, "videos": [], "settles": self._settles}
        check_format(self.path, {"format": FORMAT, "version": int(found[1])}, FORMAT, VERSION)
        try:
            data = {"key": key, "fps": 1, "settles": False} | json.loads(found[2])
        except ValueError:
            raise InputError(f"{self.path}: is damaged; {cure}") from None
        if data["settles"] != self._settles:
            raise InputError(
                f"{self.path}: the page that settles differences shows every rater's labels, so it "
                "needs a folder of its own. Choose another folder"
            )
        if any(data[name] != value for name, value in self._classes.items()):
            raise InputError(
                f"{self.path}: is a review of other classes or at another rate, which would be "
                f"lost; {cure}"
            )
        # Version 1 had one threshold for all, a sample for each second, and hid nothing.
        for video in data["videos"]:
            video["samples"] = video.pop("seconds", video.get("samples"))
        usual = {"threshold": data.pop("threshold", None), "hidden": [], "warning": _NEVER_HIDDEN}
        usual |= {"doubt": 0, "reasons": []}
        data["videos"] = [usual | {"name": video["id"]} | video for video in data["videos"]]
        return data


def _rename(video: dict[str, Any], taken: set[str]) -> None:
    """Keep two recordings apart, on the page and in the files that it saves."""
    names = (f"{video['name']}-earlier-{k}" for k in itertools.count(1))
    id = next(name for name in names if name not in taken)
    log.warning("The page has another recording called %s, which stays as %s", video["id"], id)
    video |= {"id": id, "cell": _as_csv([id])}


def _write(page: Path, data: dict[str, Any], links: Mapping[str, str]) -> None:
    script = "\n".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE), autoescape=True)
    html = environment.get_template("page.html").render(
        generator=f"{FORMAT} {VERSION}",
        data=data | {"colours": class_colours(len(data["names"]) + _SPARE_COLOURS)},
        links=links,
        own=page.name,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(page, html)


def _address(copy: Path) -> str:
    return f"{copy.parent.name}/{copy.name}"


def _as_csv(cells: Sequence[str]) -> str:
    return csv_text([cells]).removesuffix("\n")


def _video(video: Reviewed, threshold: float | None) -> dict[str, Any]:
    flags = stretches.predicted(video.values, threshold)
    scored = np.flatnonzero(flags.any(axis=0) | (video.values >= _LEAST_SCORE).any(axis=0))
    percent = np.nan_to_num(np.rint(100 * video.values), nan=_NO_PREDICTION).astype(np.uint8)
    doubt = video.doubt or Doubt(0, [])
    # What is wrong with the case as a whole comes first, however sure the model is there.
    places = [
        (r.start, r.end, int(flags[r.start].argmax())) for r in doubt.reasons if r.start < r.end
    ]
    shown = {
        "doubt": doubt.value,
        "reasons": [(reason.text, reason.start, reason.end) for reason in doubt.reasons],
        "id": video.id,
        "cell": _as_csv([video.id]),
        "name": video.id,
        "model": video.model,
        "threshold": threshold,
        "copy": _address(video.copy.path),
        "hidden": video.copy.hidden,
        "warning": video.copy.warning,
        "samples": len(flags),
        "predicted": stretches.stretches(flags),
        "labels": None if video.labels is None else stretches.stretches(video.labels),
        "doubts": list(dict.fromkeys([*places, *stretches.doubts(video.values, threshold)])),
        "scores": {int(id): base64.b64encode(percent[:, id].tobytes()).decode() for id in scored},
    }
    if video.disputed is not None:
        shown["raters"] = [(name, stretches.stretches(own)) for name, own in video.raters.items()]
        shown["disputes"] = stretches.stretches(video.disputed)
        shown["doubts"] = stretches.disputes(video.disputed, is_exclusive=threshold is None)
    return shown
