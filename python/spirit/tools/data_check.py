"""`spirit data check`: a dataset's problems and counts, all at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.config.schema import Data
from spirit.config.settings import Overrides, refuse_unused
from spirit.data.checks import dataset as checks
from spirit.data.corpus import without
from spirit.data.named_dataset import config_for
from spirit.data.recordings import droppable, dropped_ids, open_labels
from spirit.data.records import Dataset, plural
from spirit.data.sampling import Recording
from spirit.data.splits import Split, make_split
from spirit.errors import InputError, MissingPrerequisites, log, some
from spirit.evaluation.reports.tables import Cell, Table
from spirit.evaluation.tasks import task_named
from spirit.storage.outputs import Outputs
from spirit.training.experiment.loading import open_experiment
from spirit.training.experiment.plan import Plan
from spirit.training.experiment.prerequisites import missing_files, missing_weights


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    split: Split | None
    recordings: list[Recording]
    missing: MissingPrerequisites | None = None

    @property
    def errors(self) -> int:
        return sum(problem.is_error for problem in self.dataset.distinct_problems())

    def _counts(self) -> list[Table]:
        dataset, fitted = self.dataset, {r.video.id: r.video for r in self.recordings}
        videos = [fitted.get(video.id, video) for video in checks.videos_that_fit_classes(dataset)]
        groups = {"All": videos} | {
            f"Centre {k}": group for k, group in checks.by_centre(videos).items()
        }
        for part, ids in self.split.lists.items() if self.split else ():
            groups[part] = [video for video in videos if video.id in ids]
        seconds = {video.id: len(video.numbers) for video in videos}
        sizes: list[list[Cell]] = [
            [name, len(group), sum(seconds[video.id] for video in group)]
            for name, group in groups.items()
        ]
        tables = [Table("", ["", "Videos", "Labelled frames"], sizes)]
        for track in dataset.classes.tracks:
            columns = [checks.counts(dataset, group, track).tolist() for group in groups.values()]
            rows = list(zip(dataset.classes.names(track), *columns, strict=True))
            absent = sum(not row[1] for row in rows)
            title = f"{absent} {plural(track)} never occur." if absent else ""
            header = [plural(track).title(), *groups]
            tables.append(Table(title, header, [row for row in rows if row[1]]))
        return tables

    def text(self) -> str:
        problems = sorted(self.dataset.distinct_problems(), key=lambda problem: problem.is_error)
        lines = [f"{'error' if p.is_error else 'warning'}: {p.message}" for p in problems]
        lines.append(f"Errors: {self.errors}. Warnings: {len(problems) - self.errors}.")
        return "\n\n".join([*(table.text() for table in self._counts()), "\n".join(lines)])


def check_data(
    source: Path,
    format: str | None = None,
    overrides: Sequence[str] = (),
    contact_sheet: Path | None = None,
    quick: bool = False,
    show_out_of_body: bool = False,
    overwrite: bool = False,
    report: Callable[[str], object] = print,
) -> Findings:
    """Find all of a dataset's problems.

    Args:
        source: A dataset's folder with its `format`, or a config.
        format: The dataset's layout.
        overrides: Settings, each as `KEY=VALUE`.
        contact_sheet: A picture to draw, of frames beside their labels.
        quick: Decode only the first and last frame of each video.
        show_out_of_body: Do not hide out-of-body frames in the contact sheet.
        overwrite: Replace a contact sheet that this command did not write.
        report: Takes the findings as text, before the contact sheet is drawn.
    """
    outputs = Outputs("data check", overwrite)
    if contact_sheet:
        from spirit.study.contact_sheet import check_name, draw_contact_sheet
        from spirit.study.hiding.stills import Stills

        check_name(contact_sheet)
        outputs.file(contact_sheet)
    data = config_for(source, format, overrides).data
    if format:
        refuse_unused(overrides, ["data"], "`spirit data check`")
        findings = check_dataset(data, decode=not quick)
    else:
        findings = check_config(source, overrides, data, decode=not quick)
    report(findings.text())
    if contact_sheet:
        stills = Stills(findings.recordings, show_out_of_body)
        with outputs.guarding():
            draw_contact_sheet(findings.recordings, findings.dataset.classes, stills, contact_sheet)
        log.info("Contact sheet: %s", contact_sheet)
    if findings.missing:
        raise findings.missing
    return findings


def check_dataset(data: Data, decode: bool, track: str | None = None) -> Findings:
    """Check every track, or else the one that a config learns."""
    dataset, split = open_labels(data, tracks=[track] if track else []), None
    recordings = checks.check_frames(dataset, data, decode, track)
    asked = data.model_fields_set & {"train", "val", "test", "split", "split_file", "fold"}
    try:
        split = make_split(dataset.labelled_for(track) if track else dataset, data)
    except InputError as error:
        if asked:
            dataset.error(str(error))
    # Part of a benchmark is no fault, unless its split was asked for.
    listed = {id for ids in split.lists.values() for id in ids} if split else set()
    if not asked and not listed.issubset(dataset.ids):
        split = None
    dropped = dropped_ids(data.drop, droppable(dataset, data), dataset.root)
    dataset, split = dataset.without(dropped), split and without(split, dropped)
    checks.check_coverage(dataset, split)
    return Findings(dataset, split, recordings)


def check_config(config: Path, overrides: Overrides, data: Data, decode: bool) -> Findings:
    """Check a config's dataset, and find all else that `spirit train` would say it lacks."""
    try:
        plans = [Plan(variant) for variant in open_experiment(config, overrides).variants]
    except InputError as error:
        log.warning("Only the dataset is checked, because the config cannot be trained: %s", error)
        plans = []
    missing = [*missing_files(plans), *missing_weights(plans)]
    if missing and not (data.root and data.root.exists()):
        raise MissingPrerequisites(*missing)
    if missing and decode:
        log.info(
            "Also missing, as listed below: %s",
            some(prerequisite.subject for prerequisite in missing),
        )
    track = task_named(plans[0].config.task).track if plans else None
    try:
        findings = check_dataset(data, decode, track)
    except MissingPrerequisites as error:
        raise MissingPrerequisites(*error.prerequisites, *missing) from None
    return replace(findings, missing=MissingPrerequisites(*missing) if missing else None)
