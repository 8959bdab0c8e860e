"""A user's own recordings, labelled in a spreadsheet or an annotation tool."""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from spirit.config import options
from spirit.config.schema import Location
from spirit.datasets.annotations.annotators import one_each
from spirit.datasets.annotations.columns import LABELS, Named, choose_columns
from spirit.datasets.annotations.files import LabelFiles
from spirit.datasets.annotations.intervals import Track, notice_brief, read_tracks
from spirit.datasets.annotations.labels import Labeller, implied_classes
from spirit.datasets.annotations.sheets import PLACING
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.catalogue import FACTS, read_facts
from spirit.datasets.classes import read_classes
from spirit.datasets.readers import base
from spirit.datasets.records import Classes, Dataset
from spirit.datasets.spreadsheet import header_key
from spirit.errors import InputError, some, suggestion


class Reader(base.Reader):
    layout = "video files, and their labels in a table or an annotation tool's file"

    class Options(options.Options):
        classes: Location | None = None
        columns: dict[str, str | list[str]] = Field(default_factory=dict)
        steps: bool = False
        fps: Annotated[float, Field(ge=1, le=1000)] | None = None
        annotator: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None

    def read(self, dataset: Dataset) -> None:
        named = dataset.root if dataset.root.is_file() else None
        dataset.root = named.parent if named else dataset.root
        fps = self.options.fps
        videos = Videos(dataset.root, Fraction(fps).limit_denominator(1001) if fps else None)
        files = LabelFiles(dataset, videos, self._columns())
        tracks: list[Track] = []
        for table in files.tables(named):
            with dataset.collecting():
                columns = choose_columns(dataset, table, {} if table.is_review else files.columns)
                tracks += read_tracks(dataset, table, columns, videos)
        if not (tracks := one_each(dataset, tracks, self.options.annotator)):
            return
        _require_named_columns(files)
        if fps and not videos.fps_was_used:
            dataset.warn("data.format_options.fps: not used, since no labels count frames")
        notice_brief(dataset, tracks)

        dataset.classes = implied_classes(dataset, tracks, self._listed_classes(dataset))
        labeller = Labeller(dataset)
        labeller.report_unlisted(tracks)
        labeller.notice_without_events(tracks)
        facts = read_facts(dataset, files.catalogues, videos)
        by_video = defaultdict(list)
        for track in tracks:
            by_video[track.video].append(track)
        for id in sorted(by_video):
            with dataset.collecting(id):
                dataset.videos[id] = labeller.video(id, by_video[id], facts[id])

    def _columns(self) -> Named:
        known = [*PLACING, *LABELS, *FACTS]
        named = {"phase": ["step"]} if self.options.steps else {}
        for key, names in self.options.columns.items():
            if key not in known:
                hint = suggestion(key, known) or f"; there are {', '.join(known)}"
                raise InputError(f"unknown key data.columns.{key}{hint}")
            named[key] = [names] if isinstance(names, str) else names
            if len(named[key]) != 1 and key != "event":
                raise InputError(f"data.columns.{key} must name one column")
        return named

    def _listed_classes(self, dataset: Dataset) -> Classes:
        path = self.options.classes or dataset.root / "classes.json"
        if self.model_classes:
            return self.model_classes
        return read_classes(path) if self.options.classes or path.exists() else Classes()


def _require_named_columns(files: LabelFiles) -> None:
    """Refuse a name in `data.columns` that no file has."""
    seen = {header_key(part) for name in files.headers for part in (name, *name.rsplit(".", 1))}
    for key, names in files.columns.items():
        if absent := [name for name in names if header_key(name) not in seen]:
            found = some(filter(None, files.headers), 20)
            raise InputError(f"data.columns.{key}: no label file has {absent[0]!r}, only {found}")
