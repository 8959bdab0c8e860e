"""What a reader must know before trusting a score, in sentences for the terminal and the report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from spirit.errors import counted, some
from spirit.evaluation.differences import left_out
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.tables import Score, one_line

# Rows of a table: each a name, and the evaluations that are averaged in it.
Groups = Mapping[str, Sequence[Results]]
ADVICE = "For what to try, see docs/guides/poor-results.md."


def cautions(members: Sequence[Results]) -> list[str]:
    """Take one evaluation, or the seeds and folds that a table's row averages."""
    doubts = dict.fromkeys(d for results in members for d in results["protocol"].get("doubts", ()))
    found = [_selected(members), _left_out(members), _unnamed_background(members)]
    return [*doubts, *filter(None, found), *shortcomings(members)]


def shortcomings(members: Sequence[Results]) -> list[str]:
    """Return the cautions that are about the model, and not about how it was scored."""
    found = [
        _loses_to(members, "clip_classifier", "its own clip classifier, which sees no sequence"),
        _loses_to(members, "commonest_phase", "always answering the commonest class"),
        _never_predicted(members),
    ]
    return [caution for caution in found if caution]


def caution_lines(groups: Groups) -> list[str]:
    """Return what to print below a table, given the evaluations in each of its rows."""
    lines = [f"Caution: {caution}" for caution in between_rows(groups)]
    for name, members in groups.items():
        lead = f"Caution ({name})" if name else "Caution"
        lines += [f"{lead}: {caution}" for caution in cautions(members)]
    if any(map(shortcomings, groups.values())):
        lines.append(ADVICE)
    return list(map(one_line, lines))


def between_rows(groups: Groups) -> list[str]:
    """Return the reasons why the rows of a table may not be set against each other."""

    def rows_in(mode: str) -> list[str]:
        return [
            name for name, members in groups.items() if mode in protocol_values(members, "mode")
        ]

    found = []
    offline, online, unknown = rows_in("offline"), rows_in("online"), rows_in("unknown")
    if offline and online:
        found.append(
            f"The predictions of {some(offline)} are offline, so they may use the whole recording, "
            f"while those of {some(online)} are online and use only the past. That favours the "
            "offline side."
        )
    elif unknown and (offline or online):
        found.append(
            f"The predictions of {some(offline or online)} are {'offline' if offline else 'online'}"
            f", and those of {some(unknown)} do not say whether they are online or offline. "
            "Offline predictions may use the whole recording, which is an advantage."
        )
    videos = {
        frozenset(id for results in members for id in results["protocol"]["videos"])
        for members in groups.values()
    }
    if len(videos) > 1:
        found.append("The rows were scored on different videos, which may not be equally hard.")
    return found


def protocol_values(members: Iterable[Results], key: str) -> list[str]:
    """Return the distinct values of an entry of the protocol."""
    return list(dict.fromkeys(results["protocol"].get(key) for results in members))


def _selected(members: Sequence[Results]) -> str | None:
    ids = {id for results in members for id in results["protocol"].get("selected_on", ())}
    if not ids:
        return None
    return (
        f"The score comes from videos that selected the epoch ({some(sorted(ids))}), so it is "
        "higher than it would be on new videos. Report the score of test videos instead."
    )


def _left_out(members: Sequence[Results]) -> str | None:
    # Seeds leave out the same frames, which count once.
    by_video: dict[str, int] = {}
    for results in members:
        by_video |= left_out(results)
    if not (frames := sum(by_video.values())):
        return None
    return f"The score leaves out {counted(frames, 'labelled frame')} without a prediction."


def _unnamed_background(members: Sequence[Results]) -> str | None:
    for results in members:
        if "edit" in results and not results["protocol"].get("background"):
            for row in results["by_class"]:
                if row["name"].casefold() == "background" and row["frames"]:
                    return (
                        f'Edit and segmental F1 count "{row["name"]}" as a class, which published '
                        f"scores usually do not. To leave it out, give --background {row['name']} "
                        "to `spirit eval` or `spirit score`, or set data.background."
                    )
    return None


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
    """Name each such class with the number of runs in which that happened to it."""
    runs = [run for results in members for run in results.get("folds", [results])]
    by_count = defaultdict(list)
    for name, count in Counter(n for run in runs for n in run.get("never_predicted", ())).items():
        by_count[count].append(f'"{name}"')
    if not by_count:
        return None
    threshold = runs[0]["protocol"].get("f1_threshold")
    lead = "Labelled but never predicted"
    if threshold:
        lead += f" with a score above {threshold}"
    if len(runs) == 1:
        return f"{lead}: {some(by_count[1])}."
    counts = sorted(by_count, reverse=True)
    lists = [f"in {count} of {len(runs)} runs: {some(by_count[count])}" for count in counts]
    return f"{lead} {'; '.join(lists)}."
