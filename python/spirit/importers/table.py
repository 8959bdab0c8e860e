"""A user's own recordings, labelled in a spreadsheet or an annotation tool."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from spirit.data.labels.classes import read_classes
from spirit.data.labels.tables import header_key
from spirit.data.labels.tracks import Track
from spirit.data.readers import action_segmentation, base
from spirit.data.records import Classes, Dataset, Fold, Video
from spirit.errors import InputError, some, suggestion
from spirit.importers.annotators import Combiner, Versions
from spirit.importers.answers import Answers
from spirit.importers.class_lists import ClassLists
from spirit.importers.columns import LABELS, Named, choose_columns
from spirit.importers.facts import FACTS, read_facts
from spirit.importers.files import LabelFiles
from spirit.importers.spreadsheets.headers import PLACING
from spirit.importers.timing import Timing
from spirit.importers.tracks import TrackReader
from spirit.importers.videos import Videos


class Reader(base.Reader):
    layout = "video files, and their labels in a table or an annotation tool's file"
    Options = Answers

    def read(self, dataset: Dataset) -> None:
        if action_segmentation.has_layout(dataset.root):
            self._read_action_segmentation(dataset)
        else:
            self.fill(dataset, self.versions(dataset))

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        if action_segmentation.has_layout(dataset.root):
            return action_segmentation.Reader(self.options).splits(dataset)
        return {}

    def _read_action_segmentation(self, dataset: Dataset) -> None:
        """Read that layout without being told its name, and pass over nothing that lies in it."""
        action_segmentation.Reader(self.options).read(dataset)
        ignore = [*self.options.ignore, "groundTruth", "mapping.txt", "splits", "features"]
        others = Reader(self.options.model_copy(update={"ignore": ignore}))
        paths = {track.origin.path for own in others.versions(dataset).values() for track in own}
        if paths:
            raise InputError(
                f"{dataset.root}: has labels in groundTruth/ and also in {some(sorted(paths))}. "
                "Move one of them away or, for groundTruth/, give --format action-segmentation"
            )
        facts = read_facts(dataset, others.files.video_lists, others.videos)
        for id, video in dataset.videos.items():
            dataset.videos[id] = replace(video, facts=facts[id])

    def versions(self, dataset: Dataset) -> Versions:
        """Return every annotator's tracks, before they are combined and their classes numbered."""
        self.named = dataset.root if dataset.root.is_file() else None
        if self.named:
            dataset.root = self.named.parent
        self.videos = Videos(dataset.root, self.options)
        self.timing = Timing(dataset, self.videos)
        self.files = LabelFiles(dataset, self.videos, self._columns())
        of_labels = {k: v for k, v in self.files.columns.items() if k not in PLACING | FACTS}
        versions = defaultdict(list)
        for file in self.files.read(self.named):
            with dataset.collecting():
                columns = choose_columns(dataset, file, {} if file.is_review else of_labels)
                for video, name, track in TrackReader(dataset, file, columns, self.timing).tracks():
                    versions[video, name].append(track)
        return versions

    def fill(self, dataset: Dataset, versions: Versions) -> None:
        """Give the dataset its classes, and each video one track of each name."""
        tracks = Combiner(dataset, self.options).one_each(versions)
        if not tracks:
            return
        only_reviews = all(track.origin.is_review for own in versions.values() for track in own)
        if not only_reviews:
            _require_named_columns(self.files)
        # Predictions count if they are all that was asked for, and are no part of a dataset.
        is_asked_for = bool(self.named) or (only_reviews and not self.videos.ids)
        with_predictions = self.with_predictions and is_asked_for
        if not with_predictions and not any(track.labels for track in tracks.values()):
            raise InputError(
                f"{next(iter(tracks.values())).origin.path}: holds only a model's predictions, "
                "which are no labels. Check them with `spirit review`"
            )
        lists = ClassLists(dataset, tracks, self.listed_classes(dataset), with_predictions)
        lists.report_unlisted()
        dataset.classes = lists.classes
        facts = read_facts(dataset, self.files.video_lists, self.videos, self.files.with_facts)
        by_video: dict[str, dict[str, Track]] = defaultdict(dict)
        for (id, name), track in tracks.items():
            by_video[id][name] = lists.numbered(name, track)
        for id, own in sorted(by_video.items()):
            with dataset.collecting(id):
                self.videos.require_one(id)
                path = next(iter(own.values())).origin.path
                own = {name: track for name, track in own.items() if dataset.classes.names(name)}
                last = max((track.last_second for track in own.values()), default=0)
                clock = self.timing.numbering(id, last)
                dataset.videos[id] = Video(id, path, tracks=own, clock=clock, facts=facts[id])
        if self.options.fps and not self.videos.fps_was_used:
            dataset.warn("data.format_options.fps is ignored, because no labels count frames")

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

    def listed_classes(self, dataset: Dataset) -> Classes:
        """Return the classes that a model or a classes.json has fixed, if any."""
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
