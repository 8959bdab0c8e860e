"""Several evaluations side by side: paired tests, and means over seeds or folds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spirit.errors import InputError, counted, some
from spirit.evaluation import metrics
from spirit.evaluation.intervals import difference_interval
from spirit.evaluation.tables import Cell, Score, Table
from spirit.reports.results import Results, presentation_of, task_of

EXACT_UP_TO = 16
PERMUTATIONS = 100_000

# Rows of a table: each a name, and the evaluations that are averaged in it.
Groups = Mapping[str, Sequence[Results]]


def _left_out(results: Results) -> dict[str, int]:
    return (results["protocol"].get("left_out") or {}).get("labelled_by_video", {})


def compare(a: Results, b: Results, metric: str | None = None) -> dict[str, Any]:
    """Test the mean of A - B over videos, by flipping signs, and give its interval."""
    from scipy.stats import permutation_test

    for key in ("task", "name", "null_triplets"):
        if (first := a["protocol"].get(key)) != (second := b["protocol"].get(key)):
            raise InputError(f"the two differ in their protocol's {key}: {first} and {second}")
    if odd := sorted(set(a["by_video"]) ^ set(b["by_video"])):
        raise InputError(f"a paired test needs the same videos, but only one scores {some(odd)}")
    if a["protocol"]["frames"] != b["protocol"]["frames"] or _left_out(a) != _left_out(b):
        raise InputError("the two were scored on different frames of these videos")
    choices = list(presentation_of(a).metrics)
    metric = metric or presentation_of(a).main_metric
    if metric not in choices:
        raise InputError(f"--metric must be one of {', '.join(choices)} for {task_of(a)}")
    scores = {
        id: tuple(metrics.named(side["by_video"][id], metric) for side in (a, b))
        for id in a["by_video"]
    }
    videos = {
        id: {"a": x, "b": y, "difference": x - y}
        for id, (x, y) in scores.items()
        if None not in (x, y)
    }
    if not videos:
        raise InputError(f"{metric} is defined for none of the videos")
    differences = np.array([video["difference"] for video in videos.values()])
    exact = len(videos) <= EXACT_UP_TO
    p_value = 1.0
    if len(videos) > 1:
        p_value = permutation_test(
            (differences,),
            np.mean,
            permutation_type="samples",
            n_resamples=np.inf if exact else PERMUTATIONS,
            batch=10_000,
            rng=0,
        ).pvalue
    return metrics.plain(
        {
            "protocol": {"a": a["protocol"], "b": b["protocol"]},
            "metric": metric,
            "title": presentation_of(a).metrics.get(metric, metric),
            "by_video": videos,
            "undefined_in": [id for id in scores if id not in videos],
            "mean_difference": differences.mean(),
            "interval": difference_interval(differences),
            "p_value": p_value,
            "exact": exact,
        }
    )


def comparison_text(outcome: Mapping[str, Any]) -> str:
    videos = outcome["by_video"]
    rows: list[list[Cell]] = [[id, *map(Score, row.values())] for id, row in videos.items()]
    means = [np.mean([row[key] for row in videos.values()]) for key in ("a", "b", "difference")]
    rows.append(["Mean", *(Score(float(value)) for value in means)])
    lines = [Table("", [f"{outcome['title']}, %", "A", "B", "A - B"], rows).text(), ""]
    if interval := outcome["interval"]:
        lines.append(f"95% interval of A - B: {Score(interval[0])} to {Score(interval[1])}")
    kind = "exact" if outcome["exact"] else f"{PERMUTATIONS:,} draws"
    lines.append(f"Paired permutation test, two-sided, {kind}: p = {outcome['p_value']:.4g}")
    if len(videos) < 6:
        lines.append(
            f"With {counted(len(videos), 'video')}, p cannot fall below {2 ** (1 - len(videos)):g}."
        )
    if outcome["undefined_in"]:
        lines.append(f"Left out, having no score: {some(outcome['undefined_in'])}")
    return "\n".join(lines)


def _over_repeats(values: Sequence[float | None]) -> Score:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return Score(None)
    return Score(float(np.mean(known)), float(np.std(known, ddof=1)) if len(known) > 1 else None)


def runs_table(groups: Groups) -> Table:
    """One row per group: the mean, and the sample standard deviation over its members."""
    tasks = sorted({task_of(results) for members in groups.values() for results in members})
    if len(tasks) > 1:
        raise InputError(f"results for {' and '.join(tasks)} cannot share a table")
    rows: list[list[Cell]] = []
    for name, members in groups.items():
        numbers = [presentation_of(results).headline(results) for results in members]
        protocols = [results["protocol"] for results in members]
        scores = [_over_repeats([row[title] for row in numbers]) for title in numbers[0]]
        split = "official" if all(protocol["official"] for protocol in protocols) else "unofficial"
        # These go where the table goes, which its cautions do not.
        if any(protocol.get("selected_on") for protocol in protocols):
            split += ", selected the epoch"
        rules = protocols[0]["name"]
        if any(map(_left_out, members)):
            rules += ", overlap only"
        rows.append([name, *scores, len(members), protocols[0]["mode"], split, rules])
    return Table("", ["Run", *numbers[0], "Runs", "Mode", "Split", "Protocol"], rows)
