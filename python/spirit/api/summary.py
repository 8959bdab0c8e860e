"""`spirit summary`: the durations of phases over many cases' labels or predictions. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spirit.config.schema import Data
from spirit.datasets.annotations.sheets import PLACING
from spirit.datasets.annotations.videos import Videos
from spirit.datasets.catalogue import FACTS, read_facts
from spirit.datasets.classes import from_lists, name_key
from spirit.datasets.recordings import announce, open_labels
from spirit.datasets.records import Dataset, Integers
from spirit.datasets.spreadsheet import read_sheet
from spirit.errors import InputError, log, some
from spirit.evaluation.duration_figure import draw_durations
from spirit.evaluation.durations import Case, Summary, summarise
from spirit.files import replacing, write_text
from spirit.outputs import Outputs
from spirit.predictions.phases import phase_files, read_about, read_phases
from spirit.predictions.scores import durations
from spirit.runs.folder import Run
from spirit.tasks import task_named, tasks_of

FILES = ("cases.csv", "summary.csv", "durations.png")


def summary(
    data: Data,
    task: str | None,
    by: str | None,
    videos: Path | None,
    out: Path,
    overwrite: bool = False,
) -> Summary:
    """Summarise what `data.root` holds, and write `FILES` into the folder `out`."""
    source = data.root
    assert source
    if out.suffix.lower() in (".csv", ".png") or out.is_file():
        raise InputError(f"{out}: --out names a folder, for {', '.join(FILES)}")
    if out.resolve() in (source.resolve(), source.resolve().parent if source.is_file() else None):
        raise InputError(f"{out}: the summary would be taken for labels; choose another --out")
    if source.is_dir() and Run(source).exists:
        raise InputError(f"{source}: is a run; name what `spirit predict` wrote with it")
    if _holds_scores(source):
        raise InputError(
            f"{source}: holds scores; name the file of `spirit predict --segments`, or a folder "
            "of predicted phases"
        )
    outputs = Outputs("summary", overwrite, filter(None, (source, videos, data.classes)))
    outputs.folder(out, FILES)
    if phase_files(source) and read_about(source):
        names, cases = _predicted(source, data.format_options.get("fps"))
    else:
        names, cases = _labelled(data, task)
    if videos:
        cases = _with_facts(cases, videos)
    result = summarise(cases, names, by)
    with outputs.guarding():
        write_text(out / FILES[0], result.cases_csv())
        write_text(out / FILES[1], result.csv())
        with replacing(out / FILES[2]) as partial:
            partial.write_bytes(draw_durations(result))
    return result


def _holds_scores(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"video","frame","second"' in file.read(30)


def _labelled(data: Data, name: str | None) -> tuple[list[str], list[Case]]:
    dataset = open_labels(data)
    announce(dataset)
    videos = dataset.require_videos(dataset.ids)
    task = (
        task_named(name) if name else max(tasks_of(dataset.classes), key=lambda t: t.is_exclusive)
    )
    task.require(dataset)
    cases = []
    for video in (task.labelled(video.per_second()) for video in videos):
        if not len(video.numbers):
            log.warning("%s: has no %s, and is left out", video.id, task.name)
            continue
        # Intervals label every second that they cover, so their gaps are meant.
        lengths = np.ones_like(video.numbers) if video.from_intervals else durations(video.seconds)
        seconds = lengths @ task.flags(video, dataset.classes, task.level)
        cases.append(Case(video.id, seconds, int(lengths.sum()), video.facts))
    return task.class_names(dataset.classes), cases


def _predicted(folder: Path, fps: object) -> tuple[list[str], list[Case]]:
    """Read a folder that `spirit predict` wrote."""
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps <= 1000):
        raise InputError(f"data.format_options.fps: must be a rate up to 1000, not {fps!r}")
    names = list(from_lists(read_about(folder), folder).phases)
    cases, stepping = [], []
    for id, path in phase_files(folder).items():
        prediction = read_phases(path, names)
        assert prediction.numbers is not None and prediction.phases is not None
        if fps is None and len(steps := np.diff(prediction.numbers)) and steps.min() > 1:
            lengths = _one_each(path, steps)
            stepping.append(id)
        else:
            lengths = durations(np.rint(prediction.numbers / (fps or 1)).astype(np.int64))
        seconds = np.bincount(prediction.phases, lengths, len(names)).astype(np.int64)
        cases.append(Case(id, seconds, int(lengths.sum())))
    if stepping:
        log.warning(
            "%s: each row is taken as one second, as from a video file. For a sparse folder of "
            "frames, give the numbers' rate in --set data.format_options.fps=RATE",
            some(stepping),
        )
    return names, cases


def _one_each(path: Path, steps: Integers) -> Integers:
    # At 29.97 fps, seconds are 29 or 30 frames apart.
    if steps.max() - steps.min() > 1:
        raise InputError(
            f"{path}: its frame numbers are unevenly spaced; say how many make a second, as in "
            "--set data.format_options.fps=25"
        )
    return np.ones(len(steps) + 1, np.int64)


def _with_facts(cases: Sequence[Case], table: Path) -> list[Case]:
    sheet = read_sheet(table, {"video": PLACING["video"]} | FACTS, ["video"])
    collected = Dataset(table.parent, "table")
    for fault in sheet.faults:
        collected.error(fault)
    facts = read_facts(collected, [sheet], Videos(table.parent))
    collected.raise_errors()
    by_key = {name_key(id): known for id, known in facts.items()}
    return [
        replace(case, facts={**case.facts, **by_key.get(name_key(case.name), {})}) for case in cases
    ]
