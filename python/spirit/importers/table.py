"""A user's own recordings, labelled in a spreadsheet or an annotation tool."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from spirit.data.catalogue import FACTS, read_facts
from spirit.data.classes import read_classes
from spirit.data.readers import base
from spirit.data.records import Classes, Dataset, Video
from spirit.data.spreadsheet import header_key
from spirit.errors import InputError, some, suggestion
from spirit.importers.annotators import Combiner
from spirit.importers.answers import Answers
from spirit.importers.columns import LABELS, Named, choose_columns
from spirit.importers.files import LabelFiles
from spirit.importers.labellings import Labellings
from spirit.importers.labels import Labeller
from spirit.importers.sheets import PLACING
from spirit.importers.spans import Labelling
from spirit.importers.timing import Timing
from spirit.importers.videos import Videos


class Reader(base.Reader):
    layout = "video files, and their labels in a table or an annotation tool's file"
    Options = Answers

    def read(self, dataset: Dataset) -> None:
        named = dataset.root if dataset.root.is_file() else None
        dataset.root = named.parent if named else dataset.root
        videos = Videos(dataset.root, self.options)
        files, timing = LabelFiles(dataset, videos, self._columns()), Timing(dataset, videos)
        of_labels = {k: v for k, v in files.columns.items() if k not in PLACING and k not in FACTS}
        found: list[Labelling] = []
        for table in files.tables(named):
            with dataset.collecting():
                columns = choose_columns(dataset, table, {} if table.is_review else of_labels)
                found += Labellings(dataset, table, columns, timing)
        if not (labellings := Combiner(dataset, self.options).one_each(found)):
            return
        if not all(labelling.is_review for labelling in found):
            _require_named_columns(files)
        # Predictions count if they are all that was asked for, and are no part of a dataset.
        is_asked_for = bool(named) or not videos.ids
        predictions = self.with_predictions and is_asked_for and _all_reviews(found, named)
        if not predictions and all(s.maker == "model" for one in labellings for s in one.spans):
            raise InputError(
                f"{labellings[0].path}: holds only a model's predictions, which are no labels. "
                "Check them with `spirit review`"
            )
        labeller = Labeller(dataset, labellings, self._listed_classes(dataset), predictions)
        labeller.report_unlisted()
        dataset.classes = labeller.classes
        facts = read_facts(dataset, files.catalogues, videos, files.with_facts)
        by_video = defaultdict(list)
        for labelling in labellings:
            by_video[labelling.video].append(labelling)
        for id in sorted(by_video):
            with dataset.collecting(id):
                videos.require_one(id)
                own = [one for one in by_video[id] if dataset.classes.names(one.track)]
                tracks = {one.track: labeller.track(one) for one in own}
                last = max((track.last_second for track in tracks.values()), default=0)
                clock = timing.numbering(id, last)
                path = by_video[id][0].path
                dataset.videos[id] = Video(id, path, tracks=tracks, clock=clock, facts=facts[id])
        if self.options.fps and not videos.fps_was_used:
            dataset.warn("data.format_options.fps: not used, since no labels count frames")

    def _columns(self) -> Named:
        known = [*PLACING, *LABELS, *FACTS, "step"]
        named = {}
        for key, names in self.options.columns.items():
            # Any other key is a track of the user's own, unless it looks like a slip.
            if key not in known and (hint := suggestion(key, known, closeness=0.75)):
                raise InputError(f"unknown key data.columns.{key}{hint}")
            named[key] = [names] if isinstance(names, str) else names
            if len(named[key]) != 1 and key != "event":
                raise InputError(f"data.columns.{key} must name one column")
        return {"phase": ["step"]} | named if self.options.steps else named

    def _listed_classes(self, dataset: Dataset) -> Classes:
        path = self.options.classes or dataset.root / "classes.json"
        if self.model_classes:
            return self.model_classes
        return read_classes(path) if self.options.classes or path.exists() else Classes()


def _all_reviews(labellings: Sequence[Labelling], named: object) -> bool:
    return bool(named) or all(labelling.is_review for labelling in labellings)


def _require_named_columns(files: LabelFiles) -> None:
    """Refuse a name in `data.columns` that no file has."""
    seen = {header_key(part) for name in files.headers for part in (name, *name.rsplit(".", 1))}
    for key, names in files.columns.items():
        if absent := [name for name in names if header_key(name) not in seen]:
            found = some(filter(None, files.headers), 20)
            raise InputError(f"data.columns.{key}: no label file has {absent[0]!r}, only {found}")
