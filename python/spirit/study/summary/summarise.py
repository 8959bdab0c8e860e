"""`spirit summary`: durations and counts over many cases' labels or predictions. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from spirit.config.names import known_name
from spirit.data.records import Dataset
from spirit.errors import InputError, log, some
from spirit.evaluation.tasks import Task, task_for, task_named
from spirit.storage.files import replacing
from spirit.storage.outputs import Outputs
from spirit.storage.runs.folder import Run
from spirit.study.sources import chosen_task, read_study, settings_for
from spirit.study.summary.cases import cases_of, grouped
from spirit.study.summary.facts import gather_facts
from spirit.study.summary.figures import draw_figures
from spirit.study.summary.group_differences import differences
from spirit.study.summary.measures import Summary
from spirit.study.summary.methods import cautions, inclusion, methods
from spirit.study.summary.spreadsheets import spreadsheets
from spirit.study.summary.tables import case_tables, result_tables, table_note
from spirit.study.timelines import render

PAGE = "summary.html"


def summary(
    sources: Sequence[Path],
    *,
    out: Path,
    task: str | None = None,
    within: str | None = None,
    by: str | None = None,
    columns: Sequence[str] = (),
    videos: Path | None = None,
    format: str = "table",
    corrections: Path | None = None,
    allow_partial: bool = False,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> str:
    """Summarise a study in one page, with its figures and CSV files, and return its tables as text.

    Args:
        sources: Datasets, their configs, label files, or what `spirit predict` wrote. If there
            are several, each has other tracks.
        out: The folder for the results.
        task: What to measure. By default it is the phases, if there are any.
        within: A track, such as "phase", within whose classes to measure it too.
        by: The column of videos.csv that groups the cases. Two groups are compared.
        columns: Further columns of videos.csv to copy into the results.
        videos: A table of videos, if it is not the videos.csv beside the recordings or labels.
        format: The layout of the labels.
        corrections: Labels that replace the predictions wherever there are some.
        allow_partial: Count the cases that were only partly looked at.
        overrides: Settings for reading the labels, and `data.drop`, each as KEY=VALUE.
        overwrite: Replace files that this command did not write, or that were changed since.
    """
    settings = [settings_for(source, format, overrides, "summary") for source in sources]
    corrected = settings_for(corrections, format, overrides, "summary") if corrections else None
    roots = [data.root for data in (*settings, corrected) if data and data.root]
    _check_places(roots, out)
    outputs = Outputs("summary", overwrite, filter(None, (*roots, videos, settings[0].classes)))
    outputs.folder(out, [PAGE])
    outputs.renew(out)

    further = [task_named(task).track] if task else []
    if within:
        further.append(known_name(within))
    study = read_study(settings, corrected, further)
    measured = chosen_task(study.dataset, task)
    periods = _periods(study.dataset, measured, within) if within else None
    facts = gather_facts(study, videos)
    group = facts.column(by, "--by") if by else None
    if group:
        facts.require_one_value(group)
    asked = [group, *(facts.column(column, "--column") for column in columns)]
    copied = list(dict.fromkeys(filter(None, asked)))
    tasks = [measured, periods] if periods else [measured]
    cases, exclusions = cases_of(study, tasks, facts, copied, group, allow_partial)
    groups = grouped(cases, group)
    result = Summary(
        study.dataset.classes, measured, periods, cases, exclusions, group, groups, copied
    )

    compared = differences(result)
    tables, note = result_tables(result, compared), table_note(result, compared)
    figures = draw_figures(result)
    title = measured.name.capitalize() + (f" within {periods.name}" if periods else "")
    page = render(
        "summary/page.html",
        title=f"{title}, by {group}" if group else title,
        lead=inclusion(result),
        cautions=cautions(result),
        case_tables=case_tables(result),
        tables=tables,
        table_note=note,
        figures=figures,
        methods=methods(result, study, compared),
    )
    texts = spreadsheets(result, compared) | {PAGE: page}
    files = {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()}
    for figure in figures:
        files |= {f"{figure.name}.{ending}": own for ending, own in figure.files.items()}
    label_files = {video.label_file for part in study.parts for video in part.videos.values()}
    outputs.folder(out, files)
    with outputs.guarding():
        for name, content in files.items():
            # The results are no more readable than the labels and facts that they come from.
            with replacing(out / name, [*roots, *label_files, *facts.tables]) as partial:
                partial.write_bytes(content)
    log.info("The summary is %s. Its figures and CSV files are beside it", out / PAGE)
    paragraphs = [inclusion(result), *(table.text() for table in tables), note, *cautions(result)]
    return "\n\n".join(paragraphs)


def _check_places(sources: Sequence[Path], out: Path) -> None:
    if out.suffix.lower() in (".csv", ".png", ".html") or out.is_file():
        raise InputError(f"{out}: --out names a folder, for {PAGE} with its figures and CSV files")
    for source in sources:
        folder = source.resolve().parent if source.is_file() else source.resolve()
        if out.resolve() == folder:
            raise InputError(f"{out}: the summary would be taken for labels; choose another --out")
        if source.is_dir() and Run(source).exists:
            raise InputError(f"{source}: is a run; name what `spirit predict` wrote with it")
        if _holds_scores(source):
            raise InputError(
                f"{source}: holds scores; name the file of `spirit predict --segments`, or a "
                "folder of predicted phases"
            )


def _holds_scores(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"video","frame","second"' in file.read(30)


def _periods(dataset: Dataset, measured: Task, within: str) -> Task:
    """Return the task of the track that `--within` names."""
    tracks = dataset.classes.tracks
    track = known_name(within, tracks)
    if track not in tracks:
        dataset.require_videos(dataset.ids)
        raise InputError(
            f"--within {within}: {dataset.root} has no such track, only {some(tracks)}. If it is "
            "labelled or predicted elsewhere, name that file or folder as a second source"
        )
    if track == measured.track:
        raise InputError(
            f"--within {within}: say with --task what to measure there, as in --task events"
        )
    return task_for(track)
