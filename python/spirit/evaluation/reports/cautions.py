"""What a reader must know before trusting a score, in sentences for the terminal and the report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

from spirit.errors import counted, some
from spirit.evaluation.reports.results import Results
from spirit.evaluation.tables import Score


def cautions(members: Sequence[Results]) -> list[str]:
    """Take one evaluation, or the seeds and folds that a table's row averages."""
    found = [_selected(members), _left_out(members), *_shortcomings(members)]
    doubts = (doubt for results in members for doubt in results["protocol"].get("doubts", ()))
    return [*dict.fromkeys(doubts), *filter(None, found)]


def advice(groups: Iterable[Sequence[Results]]) -> str | None:
    """Say where to read on, if a caution is about a model and not about its scoring."""
    if any(any(_shortcomings(members)) for members in groups):
        return "For what to try, see docs/guides/poor-results.md."
    return None


def _shortcomings(members: Sequence[Results]) -> list[str | None]:
    return [
        _loses_to(members, "clip_classifier", "its own clip classifier, which sees no sequence"),
        _loses_to(members, "commonest_phase", "always answering the commonest phase"),
        _never_predicted(members),
    ]


def _selected(members: Sequence[Results]) -> str | None:
    ids = {id for results in members for id in results["protocol"].get("selected_on", ())}
    if not ids:
        return None
    return (
        f"The score comes from videos that selected the epoch ({some(sorted(ids))}), so it is "
        "optimistic, and no held-out result."
    )


def _left_out(members: Sequence[Results]) -> str | None:
    left_out = [results["protocol"].get("left_out") or {} for results in members]
    frames = sum(entry.get("labelled_frames", 0) for entry in left_out)
    if not frames:
        return None
    return f"The score leaves out {counted(frames, 'labelled frame')} without a prediction."


def _loses_to(members: Sequence[Results], key: str, rival: str) -> str | None:
    if not all(results.get(key) for results in members):
        return None
    losses = []
    for metric, title in (("accuracy", "accuracy"), ("jaccard", "Jaccard")):
        ours = fmean(results[metric] for results in members)
        theirs = fmean(results[key][metric] for results in members)
        # As they are shown, so that no loss reads "62.9 against 62.9".
        if round(ours, 3) < round(theirs, 3):
            losses.append(f"{title} {Score(ours)} against {Score(theirs)}")
    return f"The model loses to {rival}: {', and '.join(losses)}." if losses else None


def _never_predicted(members: Sequence[Results]) -> str | None:
    missed = [names for results in members if (names := results.get("never_predicted"))]
    if not missed:
        return None
    names = [f'"{name}"' for name in dict.fromkeys(name for run in missed for name in run)]
    threshold = members[0]["protocol"].get("f1_threshold")
    how = f" with a score above {threshold}" if threshold else ""
    runs = f" in {len(missed)} of {len(members)} runs" if len(members) > 1 else ""
    return f"Labelled but never predicted{how}{runs}: {some(names)}."
