"""Results as the commands print them. The report shows the same tables and sentences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from spirit.errors import counted
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.predictions.spreadsheets import segments
from spirit.evaluation.reports.cautions import Groups, caution_lines
from spirit.evaluation.reports.comparison import gap_table, notes_on_tests, runs_table
from spirit.evaluation.reports.presentation import Results, score_row
from spirit.evaluation.reports.protocol import names_text, presentation_of, protocol_lines
from spirit.evaluation.reports.tables import Table


def main_tables(results: Results) -> list[Table]:
    """Return the task's own tables, the mean over any folds, and one for each further track."""
    tables = presentation_of(results).tables(results)
    if folds := results.get("folds"):
        tables[0] = replace(tables[0], title="The test videos of all folds together")
        title = f"The mean and standard deviation over the {len(folds)} folds"
        tables.append(replace(runs_table({Path(results["run"]).name: folds}), title=title))
    for track, further in results.get("tracks", {}).items():
        title = f"The track {track}"
        if further:
            first = presentation_of(further).tables(further)[0]
            videos = counted(len(further["protocol"]["videos"]), "video")
            tables.append(replace(first, title=f"{title}, on {videos}"))
        else:
            reason = "Not scored, since these videos have no labels for it"
            tables.append(Table(title, [reason], []))
    gap = gap_table({"": folds or [results]})
    return [*tables, gap] if gap else tables


def breakdown(results: Results, by: str) -> Table:
    """Return the table by `video`, `centre` or `class`."""
    presentation = presentation_of(results)
    if by == "class":
        return presentation.class_table(results)
    keys = presentation.metrics
    rows = [score_row(name, values, keys) for name, values in results[f"by_{by}"].items()]
    return Table(f"By {by}", [by.title(), *keys.values()], rows)


def results_text(results: Results, by: Sequence[str] = ()) -> str:
    """Return one evaluation's tables, what was scored, and its cautions."""
    if not by and len(results["by_centre"]) > 1:
        by = ("centre",)
    tables = main_tables(results) + [breakdown(results, kind) for kind in by]
    about = [*names_text([results]).splitlines(), *protocol_lines(results)]
    return _paragraphs(tables, about, caution_lines({"": [results]}))


def groups_text(groups: Groups, differences: Mapping[str, Results] | None = None) -> str:
    """Return the table of several runs, with its notes and cautions."""
    tables = [table for table in (runs_table(groups, differences), gap_table(groups)) if table]
    names = names_text([results for members in groups.values() for results in members])
    notes = notes_on_tests(differences) if differences else []
    return _paragraphs(tables, notes, names.splitlines(), caution_lines(groups))


def _paragraphs(tables: Sequence[Table], *blocks: Sequence[str]) -> str:
    texts = [table.text() for table in tables] + ["\n".join(lines) for lines in blocks if lines]
    return "\n\n".join(texts)


def timeline(title: str, scores: Scores, names: Sequence[str], track: str = "phase") -> Table:
    """Return a recording's predicted phases or steps in order, with their durations."""

    def clock(time: float) -> str:
        seconds, hundredths = divmod(round(100 * time), 100)
        whole = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return whole if scores.label_fps == 1 else f"{whole}.{hundredths:02}"

    rows = [
        [names[s.id], *map(clock, (s.start, s.end, s.end - s.start))]
        for s in segments(scores, None)
    ]
    return Table(title, [track.capitalize(), "Start", "End", "Duration"], rows)
