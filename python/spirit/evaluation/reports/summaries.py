"""One evaluation's results as tables, for the terminal and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from spirit.errors import counted
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.predictions.spreadsheets import segments
from spirit.evaluation.presentation import score_row
from spirit.evaluation.reports.cautions import advice, cautions
from spirit.evaluation.reports.comparison import gap_table
from spirit.evaluation.reports.results import Results, names_text, presentation_of, protocol_text
from spirit.evaluation.tables import Table, one_line


def main_tables(results: Results) -> list[Table]:
    tables = presentation_of(results).tables(results)
    for track, further in results.get("tracks", {}).items():
        title = f"Track {track}"
        if not further:
            tables.append(
                Table(title, ["Not scored, since these videos have no labels for it"], [])
            )
            continue
        first = presentation_of(further).tables(further)[0]
        videos = counted(len(further["protocol"]["videos"]), "video")
        tables.append(replace(first, title=f"{title}, on {videos}"))
    return tables


def breakdown(results: Results, by: str) -> Table:
    """Return the table by `video`, `centre` or `class`."""
    presentation = presentation_of(results)
    if by == "class":
        return presentation.class_table(results)
    keys = presentation.metrics
    rows = [score_row(name, values, keys) for name, values in results[f"by_{by}"].items()]
    return Table(f"By {by}", [by.title(), *keys.values()], rows)


def as_text(results: Results, by: tuple[str, ...] = ()) -> str:
    if not by and len(results["by_centre"]) > 1:
        by = ("centre",)
    tables = main_tables(results) + [breakdown(results, kind) for kind in by]
    tables += filter(None, [gap_table({"": [results]})])
    about = f"{names_text([results])}\n{protocol_text(results)}".strip()
    text = "\n\n".join([*(table.text() for table in tables), about])
    return text + caution_lines({"": [results]})


def caution_lines(groups: Mapping[str, Sequence[Results]]) -> str:
    """Return what to print below a table, given the evaluations in each of its rows."""
    lines = [
        one_line(f"Caution ({name}): {caution}" if name else f"Caution: {caution}")
        for name, members in groups.items()
        for caution in cautions(members)
    ]
    if further := advice(groups.values()):
        lines.append(further)
    return "\n\n" + "\n".join(lines) if lines else ""


def timeline(title: str, scores: Scores, names: Sequence[str]) -> Table:
    """Return a recording's predicted phases in order, with their durations."""

    def clock(time: float) -> str:
        seconds, hundredths = divmod(round(100 * time), 100)
        whole = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return whole if scores.label_fps == 1 else f"{whole}.{hundredths:02}"

    rows = [
        [names[s.id], *map(clock, (s.start, s.end, s.end - s.start))]
        for s in segments(scores, None)
    ]
    return Table(title, ["Phase", "Start", "End", "Duration"], rows)
