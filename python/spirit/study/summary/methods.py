"""What a summary says in words: its first sentences, its cautions and its methods paragraph."""

from __future__ import annotations

from collections import Counter
from importlib import metadata

from spirit.data.labels.classes import name_key
from spirit.errors import counted, some
from spirit.evaluation.predictions.about import read_about
from spirit.evaluation.tasks import Task
from spirit.study.sources import Study
from spirit.study.summary.cases import UNKNOWN
from spirit.study.summary.group_differences import RANK_METHOD, Differences
from spirit.study.summary.measures import Summary

_MODES = {"online": "from earlier frames alone", "offline": "from the whole recording"}


def inclusion(summary: Summary) -> str:
    """Say how many cases count, and why the others do not."""
    included, excluded = len(summary.cases), len(summary.exclusions)
    text = f"The analysis includes {counted(included, 'case')}"
    if summary.by:
        sizes = (f"{name}: {len(cases)}" for name, cases in summary.groups.items())
        text += f", grouped by {summary.by} ({some(sizes, 8)})"
    if not excluded:
        return f"{text}. None was excluded."
    kinds = Counter(exclusion.kind for exclusion in summary.exclusions)
    reasons = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    verb = "was" if excluded == 1 else "were"
    return f"{text}. Another {excluded} {verb} excluded ({reasons})."


def cautions(summary: Summary) -> list[str]:
    found = []
    if joined := [" + ".join(case.videos) for case in summary.cases if len(case.videos) > 1]:
        found.append(
            "Videos that have the same case or patient are added up as one operation: "
            f"{some(joined, len(joined))}. If they are separate operations, give each its own "
            "value in a column `case` of the table of videos."
        )
    if predicted := [case.name for case in summary.cases if case.source != "labels"]:
        found.append(
            f"In {len(predicted)} of {len(summary.cases)} cases, the results rest on a model's "
            f"predictions that nobody has checked: {some(predicted, 10)}."
        )
    if doubtful := [case.name for case in summary.cases if case.doubt]:
        found.append(
            f"The predictions of {some(doubtful, 10)} are doubtful. Check them with "
            "`spirit review` before you report these results."
        )
    if partial := [case.name for case in summary.cases if case.partial]:
        found.append(f"The times of {some(partial, 10)} are of only a part of the operation.")
    for name in summary.names:
        if lacking := [case.name for case in summary.cases if name_key(name) in case.unexamined]:
            found.append(f"Nobody has looked through {some(lacking)} for {name}, so it is unknown.")
    return found


def methods(summary: Summary, study: Study, compared: Differences | None) -> str:
    """Describe what was really done, in a paragraph for a paper."""
    sentences = [inclusion(summary)]
    for task in filter(None, (summary.task, summary.within)):
        sentences += _provenance(summary, study, task)
    if doubtful := sum(bool(case.doubt) for case in summary.cases):
        sentences.append(
            f"The software flagged the predictions of {counted(doubtful, 'case')} as doubtful."
        )
    if partial := sum(bool(case.partial) for case in summary.cases):
        sentences.append(
            f"In {counted(partial, 'case')}, only a part of the operation was labelled."
        )
    track = summary.task.track
    sentences.append(
        f"The duration of each {track} was the sum of its intervals in a case, and zero if it did "
        "not occur."
    )
    if summary.within:
        sentences.append(
            f"Within each {summary.within.track}, we also measured each {track}'s time, its number "
            "of appearances and, where it appeared, the time of its first appearance."
        )
    sentences.append("Results are given as medians with quartiles.")
    if compared and compared.has_rank_tests:
        sentences.append(
            f"The groups {compared.first} and {compared.second} were compared by the two-sided "
            f"Mann-Whitney U test. {RANK_METHOD}"
        )
        if compared.tests:
            sentences.append(
                "Their means were compared with Welch's two-sided t-test and 95% confidence "
                "interval, and these p-values were adjusted for "
                f"{counted(compared.tests, 'comparison')} by Holm's method."
            )
        sentences.append("Cases were treated as independent.")
        if unknown := len(summary.groups.get(UNKNOWN, [])):
            sentences.append(
                f"The comparison omits {counted(unknown, 'case')} of unknown {summary.by}."
            )
        if any(case.source != "labels" for case in summary.cases):
            sentences.append("The intervals and tests do not allow for the model's errors.")
    sentences.append(f"The analysis was made with SPIRIT {metadata.version('spirit-surgical')}.")
    return " ".join(sentences)


def _provenance(summary: Summary, study: Study, task: Task) -> list[str]:
    """Say who made one track's intervals."""
    by_model = [case.tracks[task.track].by_model for case in summary.cases]
    predicted = sum(bool(own.all()) for own in by_model if len(own))
    mixed = sum(bool(own.any()) for own in by_model) - predicted
    ways = {
        "labelled or checked by a person": len(by_model) - predicted - mixed,
        f"predicted by a model{_model_words(study, task)} and not checked": predicted,
        "partly labelled or checked by a person, and otherwise predicted,": mixed,
    }
    counts = (f"{way} in {counted(count, 'case')}" for way, count in ways.items() if count)
    sentences = [f"{task.name.capitalize()} were {'; '.join(counts)}."]
    ratings = [
        [own for id in case.videos if (own := study.dataset.ratings.get((id, task.track)))]
        for case in summary.cases
    ]
    raters = {name for of_case in ratings for own in of_case for name in own.raters}
    if len(raters) > 1:
        twice = sum(any(len(own.raters) > 1 for own in of_case) for of_case in ratings)
        sentences.append(
            f"The work was shared by {len(raters)} raters, and the {task.name} of {twice} of the "
            f"{counted(len(summary.cases), 'case')} were labelled by more than one of them."
        )
    if settled := sum(any(own.is_settled for own in of_case) for of_case in ratings):
        sentences.append(
            f"Differences between raters were adjudicated in {counted(settled, 'case')}."
        )
    return sentences


def _model_words(study: Study, task: Task) -> str:
    """Say how often the model predicted, and from which frames, if its predictions record that."""
    for part in study.parts:
        about = read_about(part.root)
        if about and about.classes.names(task.track) and about.mode in _MODES:
            return f" ({counted(about.label_fps, 'prediction')} a second, {_MODES[about.mode]})"
    return ""
