"""How the results of phases and of steps are shown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spirit.errors import counted
from spirit.evaluation.metrics import median, named, plain
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.presentation import (
    Presentation,
    Results,
    Section,
    interval_rows,
    interval_words,
    percent,
    score_row,
    videos_words,
)
from spirit.evaluation.reports.tables import Cell, Score, Table
from spirit.evaluation.reports.timelines import Timeline, phase_ribbons

TITLES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "jaccard": "Jaccard",
    "f1": "F1",
    "map": "mAP",
    "edit": "Edit",
    "segment_f1.10": "F1@10",
    "segment_f1.25": "F1@25",
    "segment_f1.50": "F1@50",
    "duration_error": "Duration error",
}
# The rows below the main result, by their key in the results. Here and in `MEANINGS`,
# `{track}` stands for "phase" or "step".
OTHER_ROWS = {
    "pooled": "All videos pooled",
    "live": "Live, from the past alone",
    "clip_classifier": "Clip classifier alone",
    "commonest_phase": "Always the commonest {track}",
}
MEANINGS = {
    "Accuracy": "The share of the time in which the predicted {track} is the right one.",
    "Precision": "Of the time that was predicted as a {track}, the share that really was that "
    "{track}.",
    "Recall": "Of the time that a {track} really took, the share that was predicted as that "
    "{track}.",
    "Jaccard": "The time in which a {track} was both true and predicted, as a share of the time in "
    "which it was either. A short {track} counts as much as a long one.",
    "F1": "One number for precision and recall together: their harmonic mean.",
    "mAP": "Mean average precision: how well a {track}'s probability ranks its own frames above "
    "all others. A perfect ranking gets 100.",
    "Edit": "How closely the order of the predicted {track}s follows the true order, whatever "
    "their timing. Flickering between {track}s lowers it.",
    "F1@10": "How well whole segments of a {track} are found. A predicted segment is right if it "
    "overlaps a true one by 10%; missed and extra segments lower the score.",
    "F1@25": "The same as F1@10, with an overlap of 25%.",
    "F1@50": "The same as F1@10, with an overlap of 50%.",
    "Duration error": "How far a {track}'s predicted duration is from its true one, as a share of "
    "the true one. It is the median over every {track} of every video. Lower is better.",
    "All videos pooled": "All frames and segments are counted together, so long videos count more.",
    "Live, from the past alone": "What the model says during an operation, before it has seen the "
    "rest of it.",
    "Clip classifier alone": "The model's answer for each short clip, before its sequence model "
    "takes the course of the operation into account.",
    "Always the commonest {track}": "What a model that has learnt nothing would score.",
    "True, min": "How many minutes the {track} really takes: the median over the videos.",
    "Error, min": "By how many minutes its predicted duration is off: the median over the videos.",
    "Median %": "That error as a share of the true duration.",
    "Mean %": "The mean of that share, which one bad video can raise a lot.",
    "Bias %": "The mean with signs. Above 0, the model makes the {track} too long.",
    "Start, s": "By how many seconds the start of its longest segment is off: the median.",
    "End, s": "The same for the end of that segment.",
    "Missed": "In how many of the videos that show the {track} it was never predicted.",
}


class PhasePresentation(Presentation):
    def __init__(self, track: str) -> None:
        title = f"F1 per {track}"
        meanings = {
            key.format(track=track): text.format(track=track) for key, text in MEANINGS.items()
        }
        super().__init__(track, TITLES, "accuracy", title, title, meanings)

    def headline(self, results: Results) -> dict[str, float | None]:
        return {title: named(results, key) for key, title in self.metrics.items()}

    def headline_over_folds(self, folds: Sequence[Results]) -> dict[str, float | None]:
        """The duration error is a median, and a mean of the folds' medians is not one."""
        if not all("relative_duration_errors" in fold for fold in folds):
            return {}
        errors = [np.array(fold["relative_duration_errors"], float).ravel() for fold in folds]
        return {TITLES["duration_error"]: plain(median(np.abs(np.concatenate(errors))))}

    def verdict(self, results: Results) -> list[str]:
        accuracy = percent(results["accuracy"])
        interval = interval_words(results["interval"]["accuracy"])
        sentences = [
            f"On {videos_words(results)}, the model names the right {self.track} {accuracy} of the "
            f"time{interval}, where always answering the commonest {self.track} would be right "
            f"{percent(results['commonest_phase']['accuracy'])} of the time.",
            f"The duration that it gives a {self.track} is typically off by "
            f"{_minutes(results['duration_error_seconds'])}, or by "
            f"{percent(results['duration_error'])} of the true duration.",
        ]
        shown = [row for row in results["by_class"] if row["videos"]]
        worst = max(shown, key=lambda row: row["duration_error_seconds"])
        if worst["duration_error_seconds"] > 0 and len(shown) > 1:
            sentences.append(
                f'In minutes, the error is largest for "{worst["name"]}", which usually takes '
                f"{_minutes(worst['duration_seconds'])} and is typically off by "
                f"{_minutes(worst['duration_error_seconds'])}."
            )
        return sentences

    def rules_words(self, protocol: Mapping[str, Any]) -> str:
        text = f"The labels show {counted(protocol['classes_counted'], self.track)}."
        if tolerance := protocol.get("tolerance_seconds"):
            text += f" Scoring is relaxed by {tolerance:g} s around each change of {self.track}."
        else:
            text += " Scoring is strict: a change that is early or late is not forgiven."
        if background := protocol.get("background"):
            names = " and ".join(f'"{name}"' for name in background)
            text += f" Edit and segmental F1 leave out {names} as background."
        return text

    def tables(self, results: Results) -> list[Table]:
        keys = self.metrics
        rows = [
            score_row("Mean over videos", results, keys),
            *interval_rows(results["interval"], keys),
        ]
        for key, title in OTHER_ROWS.items():
            if results.get(key):
                rows.append(score_row(title.format(track=self.track), results[key], keys))
        tables = [Table("", ["%", *keys.values()], rows)]
        if "boundary_error" in results:
            tables.append(_timing_table(results, self.track))
        return tables

    def class_table(self, results: Results) -> Table:
        keys = {key: title for key, title in self.metrics.items() if key in results["by_class"][0]}
        rows = [[*score_row(row["name"], row, keys), row["frames"]] for row in results["by_class"]]
        return Table(f"By {self.track}", [self.track.capitalize(), *keys.values(), "Frames"], rows)

    def class_scores(self, results: Results, for_bars: bool) -> dict[str, float | None]:
        return {row["name"]: row["f1"] for row in results["by_class"]}

    def overview(self, results: Results) -> Section:
        names = [row["name"] for row in results["by_class"]]
        counts, columns = np.array(results["confusion"]), names
        if any(results["no_phase"]):
            counts = np.column_stack([counts, results["no_phase"]])
            columns = [*names, f"No {self.track}"]
        rows: list[list[Cell]] = [
            [name, *(Score(float(share)) for share in row / row.sum())]
            for name, row in zip(names, counts, strict=True)
            if row.any()
        ]
        return Section(
            f"Which {self.track}s are confused",
            f"Each row is a true {self.track}. It shows what its frames were predicted as, in "
            "percent.",
            matrix=Table("", ["", *columns], rows),
        )

    def timeline(self, pair: Pair, names: Sequence[str]) -> Timeline:
        return phase_ribbons(pair.with_phases_from(self.track), names)


def _minutes(seconds: float) -> str:
    if 0 < seconds < 60:
        return f"{seconds / 60:.2g} minutes ({seconds:.2g} s)"
    return f"{seconds / 60:.1f} minutes"


def _timing_table(results: Results, track: str) -> Table:
    def minutes(seconds: float | None) -> str:
        return "n/a" if seconds is None else f"{seconds / 60:.2f}"

    def seconds(value: float | None) -> str:
        if value is None:
            return "n/a"
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"

    rows: list[list[Cell]] = [
        [
            row["name"],
            minutes(row.get("duration_seconds")),
            minutes(row.get("duration_error_seconds")),
            Score(row["duration_error"]),
            Score(row["mean_duration_error"]),
            Score(row["duration_bias"]),
            seconds(row["start_error"]),
            seconds(row["end_error"]),
            f"{row['missed']} of {row['videos']}",
        ]
        for row in results["by_class"]
        if row["videos"]
    ]
    durations = ["True, min", "Error, min", "Median %", "Mean %", "Bias %"]
    header = [track.capitalize(), *durations, "Start, s", "End, s", "Missed"]
    return Table(f"Errors in each {track}'s duration, start and end", header, rows)
