"""One evaluation's results as tables, for the terminal and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spirit.evaluation.cautions import cautions
from spirit.evaluation.results import PHASE_TITLES, Results, protocol_text, task_of
from spirit.evaluation.tables import Cell, Score, Table, one_line
from spirit.evaluation.triplets import F1_THRESHOLD, RARE_BELOW
from spirit.loader._labels import LEVELS
from spirit.predictions.scores import Scores
from spirit.predictions.spreadsheets import segments

LEVEL_TITLES = {level: f"AP_{level.upper()}" for level in LEVELS}


def _titles(results: Results) -> dict[str, str]:
    return LEVEL_TITLES if task_of(results) == "triplets" else PHASE_TITLES


def _row(name: str, values: Mapping[str, Any], keys: Mapping[str, str]) -> list[Cell]:
    return [name, *(Score(values.get(key)) for key in keys)]


def _interval_rows(intervals: Mapping[str, Any], keys: Mapping[str, str]) -> list[list[Cell]]:
    if not any(intervals.values()):
        return []
    ends = [{key: pair and pair[side] for key, pair in intervals.items()} for side in (0, 1)]
    return [_row("  95% interval, from", ends[0], keys), _row("  95% interval, to", ends[1], keys)]


def main_tables(results: Results) -> list[Table]:
    return _phase_tables(results) if task_of(results) == "phases" else _triplet_tables(results)


def _phase_tables(results: Results) -> list[Table]:
    keys = PHASE_TITLES
    rows = [_row("Mean over videos", results, keys), *_interval_rows(results["interval"], keys)]
    rows.append(_row("Pooled frames", results["pooled"], keys))
    if clip := results.get("clip_classifier"):
        rows.append(_row("Clip classifier alone", clip, keys))
    if commonest := results.get("commonest_phase"):
        rows.append(_row("Always the commonest phase", commonest, keys))
    return [Table("", ["%", *keys.values()], rows)]


def _triplet_tables(results: Results) -> list[Table]:
    keys = LEVEL_TITLES
    rows = [_row("AP", results["ap"], keys), *_interval_rows(results["ap_interval"], keys)]
    if results["own_heads_ap"]:
        rows.append(
            _row(
                "AP of the model's own heads",
                results["own_heads_ap"] | {"ivt": results["ap"]["ivt"]},
                keys,
            )
        )
    rows.append(_row("AP of pooled frames", results["pooled_ap"], keys))
    rows.append(_row(f"F1 at {F1_THRESHOLD}", results["f1"], keys))
    others: list[list[Cell]] = [[f"Hit@{k}", Score(value)] for k, value in results["hit"].items()]
    others.append(["AP_IVT without null triplets", Score(results["ap_ivt_without_null_triplets"])])
    for name, group in (results["by_frequency"] or {}).items():
        limit = f" (under {RARE_BELOW} training frames)" if name == "rare" else ""
        if group["classes"]:
            others.append(
                [f"AP_IVT of {group['classes']} {name} triplets{limit}", Score(group["ap"])]
            )
    if phase := results.get("phase_head"):
        others.append(["Accuracy of the phase head", Score(phase["accuracy"])])
    return [Table("", ["%", *keys.values()], rows), Table("", ["", "%"], others)]


def breakdown(results: Results, by: str) -> Table:
    """Return the table by `video`, `centre` or `class`."""
    keys = _titles(results)
    if by != "class":
        rows = [_row(name, values, keys) for name, values in results[f"by_{by}"].items()]
        return Table(f"By {by}", [by.title(), *keys.values()], rows)
    return _by_phase(results) if task_of(results) == "phases" else _by_triplet_class(results)


def _by_phase(results: Results) -> Table:
    keys = {key: title for key, title in PHASE_TITLES.items() if key not in ("accuracy", "edit")}
    rows = [[*_row(phase["name"], phase, keys), phase["frames"]] for phase in results["by_class"]]
    return Table("By phase", ["Phase", *keys.values(), "Frames"], rows)


def _by_triplet_class(results: Results) -> Table:
    rows = [
        [row["name"], level.upper(), Score(row["ap"]), row["frames"], row.get("train_frames", "")]
        for level in ("ivt", *LEVELS[:-1])
        for row in results["by_class"][level]
        if row["frames"]
    ]
    return Table("By class", ["Class", "Level", "AP", "Frames", "Training frames"], rows)


def as_text(results: Results, by: tuple[str, ...] = ()) -> str:
    if not by and len(results["by_centre"]) > 1:
        by = ("centre",)
    tables = main_tables(results) + [breakdown(results, kind) for kind in by]
    text = "\n\n".join([*(table.text() for table in tables), protocol_text(results)])
    return text + caution_lines({"": [results]})


def caution_lines(groups: Mapping[str, Sequence[Results]]) -> str:
    """Return what to print below a table, given the evaluations in each of its rows."""
    lines = [
        one_line(f"Caution ({name}): {caution}" if name else f"Caution: {caution}")
        for name, members in groups.items()
        for caution in cautions(members)
    ]
    return "\n\n" + "\n".join(lines) if lines else ""


def timeline(title: str, scores: Scores, names: Sequence[str]) -> Table:
    """Return a recording's predicted phases in order, with their durations."""

    def clock(seconds: int) -> str:
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    rows = [
        [names[s.id], *map(clock, (s.start, s.end, s.end - s.start))]
        for s in segments(scores, None)
    ]
    return Table(title, ["Phase", "Start", "End", "Duration"], rows)
