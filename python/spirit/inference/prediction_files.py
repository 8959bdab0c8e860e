"""The files that a model's predictions go to: each form of `--out`, and `--segments`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from spirit.data.lineage import Lineage
from spirit.data.readers.phase_file import ENDING
from spirit.errors import InputError
from spirit.evaluation.predictions import phases, spreadsheets, triplets
from spirit.evaluation.predictions.about import ABOUT, About, read_about, write_about
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks import Task
from spirit.evaluation.tasks.tracks import Tracks
from spirit.models.card import Card
from spirit.storage.runner import Runner

Writer = Callable[[str, Scores], None]
# Whoever gives a name that ends so expects a file of that kind, and we write none.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_OTHER_FILES = (
    *(*_WORKBOOKS, ".txt", ".tsv", ".jsonl", ".xml", ".html", ".pdf", ".parquet"),
    *(".npy", ".npz", ".pkl", ".pt", ".h5", ".mat", ".mp4", ".zip"),
)


def about_tracks(card: Card, lineage: Lineage) -> dict[str, About]:
    """Describe the predictions of each of a model's tracks, starting with its first."""
    about = {}
    for task in Tracks.named(card.task, card.further).tasks:
        track, names = task.track, task.class_names(card.classes)
        about[track] = About(
            card.classes.only(track),
            card.label_fps,
            card.mode_of(track),
            lineage=lineage,
            train_counts=dict(zip(names, card.counts_of(track), strict=False)),
        )
    return about


class PredictionFiles:
    """The first track goes to the paths that the user gave, and each further one beside them.

    Args:
        lineage: The recordings that the model has learnt from.
        out: A .json or .csv file, or a folder of phases.
        segments: A CSV file of segments.
        threshold: The least score in a segment, where classes may overlap.

    Attributes:
        phase_folders: The tasks that get a folder with files for each recording.
    """

    def __init__(
        self,
        card: Card,
        lineage: Lineage,
        out: Path | None,
        segments: Path | None,
        threshold: float,
    ) -> None:
        _refuse_other_formats(out, segments)
        self._card = card
        self._about = about_tracks(card, lineage)
        self._threshold = threshold
        self._tracks = Tracks.named(card.task, card.further)
        self._segments = dict(self._tracks.placed(segments)) if segments else {}
        self._score_files: dict[Task, Path] = {}
        self._writers: list[tuple[Task, Writer]] = []
        self.phase_folders: dict[Task, Path] = {}
        if not out:
            return
        for task, path in self._tracks.placed(out):
            if out.suffix.lower() in (".json", ".csv"):
                self._score_files[task] = path
            elif task.folder_files:
                self.phase_folders[task] = path
            elif task is self._tracks.first:
                raise InputError(
                    f"{path}: predicted {task.name} go to one file, so --out must end in .json "
                    "or .csv"
                )
            else:
                self._score_files[task] = path.with_name(f"{path.name}.json")

    @property
    def further_paths(self) -> list[Path]:
        """Where the scores of the tracks after the first go."""
        paths = self._score_files | self.phase_folders
        return [path for task, path in paths.items() if task is not self._tracks.first]

    @property
    def folders(self) -> list[Path]:
        """Every folder that is written into."""
        files = [*self._score_files.values(), *self._segments.values()]
        return [*self.phase_folders.values(), *(file.parent for file in files)]

    def open(self, runner: Runner) -> None:
        """Name all files to the runner, which refuses those where something would be lost."""
        for task, path in self._score_files.items():
            open_file = self._open_csv if path.suffix.lower() == ".csv" else self._open_json
            self._writers.append((task, open_file(runner, task, path)))
        for task, path in self._segments.items():
            self._writers.append((task, self._open_segments(runner, task, path)))
        for task, path in self.phase_folders.items():
            self._writers.append((task, self._open_folder(runner, task, path)))

    def add(self, name: str, scores: Scores) -> None:
        for task, write in self._writers:
            write(name, self.scores_of(task, scores))

    def scores_of(self, task: Task, scores: Scores) -> Scores:
        return scores if task is self._tracks.first else scores.of(task.track)

    def _open_csv(self, runner: Runner, task: Task, path: Path) -> Writer:
        header = spreadsheets.score_header(task.class_names(self._card.classes))
        write, about = partial(spreadsheets.write_rows, header), self._about[task.track].stored()
        add = runner.table(path, spreadsheets.read_rows, write, about=about)
        return lambda name, scores: add(spreadsheets.score_rows(name, scores))

    def _open_json(self, runner: Runner, task: Task, path: Path) -> Writer:
        about = self._about[task.track].stored()
        add = runner.table(path, triplets.read_entries, triplets.write_entries, about=about)
        return lambda name, scores: add(triplets.entry(scores.numbers, scores.values))

    def _open_segments(self, runner: Runner, task: Task, path: Path) -> Writer:
        columns, cells = task.segment_cells(self._card.classes)
        threshold = None if task.is_exclusive else self._threshold
        write = partial(spreadsheets.write_rows, spreadsheets.segment_header(columns))
        about = self._about[task.track].stored()
        add = runner.table(path, spreadsheets.read_rows, write, with_paths=True, about=about)
        return lambda name, scores: add(spreadsheets.segment_rows(name, scores, cells, threshold))

    def _open_folder(self, runner: Runner, task: Task, folder: Path) -> Writer:
        if others := runner.files_of_others(folder, ENDING):
            raise InputError(
                f"{folder}: holds labels, or predictions from elsewhere, such as {others[0]}; "
                "choose another folder, or add --overwrite"
            )
        runner.files(folder, ENDING, with_paths=True)
        runner.files(folder, phases.SCORES_ENDING)

        def write_rates(path: Path, rates: Mapping[str, float]) -> None:
            write_about(folder, replace(self._about[task.track], rates=rates))

        add_rate = runner.table(folder / ABOUT, _read_rates, write_rates, is_summary=True)

        def write(name: str, scores: Scores) -> None:
            phases.write_phase_files(folder, name, scores, task.class_names(self._card.classes))
            add_rate(phases.numbers_per_second(scores))

        return write


def _refuse_other_formats(out: Path | None, segments: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FILES and not out.is_dir():
        raise InputError(
            f"{out}: predictions are not written as {out.suffix}. --out must end in .json or .csv, "
            "which Excel opens, or name a folder for phases"
        )
    if segments and segments.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{segments}: --segments writes CSV, which Excel opens, so end it in .csv")


def _read_rates(path: Path) -> dict[str, float]:
    about = read_about(path.parent)
    return dict(about.rates) if about else {}
