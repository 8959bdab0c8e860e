"""Several evaluations side by side: means over seeds or folds, tests, and gaps between centres."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from spirit.errors import InputError, counted, some
from spirit.evaluation.differences import PERMUTATIONS, left_out, repeats
from spirit.evaluation.reports.cautions import Groups, protocol_values
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.protocol import presentation_of, task_of
from spirit.evaluation.reports.tables import Cell, Score, Table

_MORE_SEEDS = (
    "An HMM draws no random numbers, so on the same features one run stands for its method. Train "
    "any other method with several seeds: --set 'sweep.train.seed=[0,1,2]'"
)


def runs_table(groups: Groups, differences: Mapping[str, Results] | None = None) -> Table:
    """Give each group a row, with the mean and the sample standard deviation over its members.

    Args:
        differences: What `compare_rows` gives, for more columns.
    """
    everyone = [results for members in groups.values() for results in members]
    if len(tasks := sorted(set(map(task_of, everyone)))) > 1:
        raise InputError(f"results for {' and '.join(tasks)} cannot share a table")
    if len({tuple(results.get("metrics", ())) for results in everyone}) > 1:
        raise InputError(
            "results with different metrics cannot share a table. Run `spirit eval` again on those "
            "from an earlier release, or from before a change to your task's metrics"
        )
    titles = _test_titles(differences) if differences else []
    rows: list[list[Cell]] = []
    for name, members in groups.items():
        scores = _over_runs(members)
        test = _test_cells(differences[name]) if differences and name in differences else {}
        tested = [test.get(title, "") for title in titles]
        rows.append([name, *scores.values(), *tested, len(members), *_conditions(members)])
    return Table("", ["Run", *scores, *titles, "Runs", "Mode", "Split", "Protocol"], rows)


def _over_runs(members: Sequence[Results]) -> dict[str, Score]:
    presentation = presentation_of(members[0])
    headlines = [presentation.headline(results) for results in members]
    by_seed = [presentation.headline_over_folds(folds) for folds in repeats(members)]
    scores = {}
    for title in headlines[0]:
        values = np.array([headline[title] for headline in headlines], float)
        averaged = values
        if all(title in seed for seed in by_seed):
            averaged = np.array([seed[title] for seed in by_seed], float)
        spread = float(values.std(ddof=1)) if len(values) > 1 else None
        is_defined = not np.isnan(values).any()
        scores[title] = Score(float(averaged.mean()), spread) if is_defined else Score(None)
    return scores


def _conditions(members: Sequence[Results]) -> list[str]:
    """Return the cells Mode, Split and Protocol. They go wherever the table goes."""

    def in_any(key: str) -> bool:
        return any(results["protocol"].get(key) for results in members)

    split = ["official" if all(protocol_values(members, "official")) else "own"]
    if in_any("trained_on"):
        split.append("trained on these videos")
    if in_any("selected_on"):
        split.append("selected the epoch")
    rules = protocol_values(members, "name")
    if False in protocol_values(members, "null_triplets"):
        rules.append("no null triplets")
    if in_any("background"):
        rules.append("no background")
    if any(map(left_out, members)):
        rules.append("overlap only")
    return [", ".join(words) for words in (protocol_values(members, "mode"), split, rules)]


def _test_titles(differences: Mapping[str, Results]) -> list[str]:
    adjusted = ["Holm's p"] if len(differences) > 1 else []
    return ["Difference", "95% interval", "p", *adjusted, "Compares"]


def _test_cells(outcome: Results) -> dict[str, Cell]:
    return {
        "Difference": Score(outcome["mean_difference"]),
        "95% interval": _interval_text(outcome),
        "p": f"{outcome['p_value']:.2g}",
        "Holm's p": f"{outcome['p_adjusted']:.2g}",
        "Compares": outcome["claim"],
    }


def notes_on_tests(differences: Mapping[str, Results]) -> list[str]:
    """Say what the columns of `table --against` mean."""
    outcomes = list(differences.values())
    notes = [f"The difference is that of {outcomes[0]['title']}, taken in each video and averaged."]
    if len(outcomes) > 1:
        notes.append("Holm's p allows for the number of rows that were tested.")
    if any(outcome["claim"] != "methods" for outcome in outcomes):
        notes.append(
            "A test that compares trained models has one seed on a side. It does not show that "
            f"the methods differ, since another seed may give another result. {_MORE_SEEDS}"
        )
    return notes


def gap_table(groups: Groups) -> Table | None:
    """Set each held-out centre's score beside that of the centres in its run's training."""
    rows: list[list[Cell]] = []
    for name, members in groups.items():
        pairs = defaultdict(list)
        for results in members:
            if seen := results.get("seen"):
                presentation = presentation_of(results)
                title = presentation.metrics[presentation.main_metric]
                scores = [presentation.headline(side)[title] for side in (seen, results)]
                pairs[results["protocol"]["split"].removeprefix("test of ")].append(scores)
        means = {split: np.array(seeds, float).mean(axis=0) for split, seeds in pairs.items()}
        if len(means) > 1:
            means["Mean"] = np.mean(list(means.values()), axis=0)
        for split, (known, unseen) in means.items():
            cells = [None if np.isnan(x) else x for x in (known, unseen, known - unseen)]
            rows.append([f"{name}: {split}" if len(groups) > 1 else split, *map(Score, cells)])
    return Table("", [f"{title}, %", "Seen", "Unseen", "Gap"], rows) if rows else None


def _interval_text(outcome: Results) -> str:
    return " to ".join(str(Score(end)) for end in outcome["interval"] or [None])


def comparison_text(outcome: Results) -> str:
    """Return what `spirit compare` prints of a test: the videos, the result, and what it claims."""
    unit, count = outcome["unit"], outcome["units"]
    rows: list[list[Cell]] = [
        [id, *map(Score, row.values())] for id, row in outcome["by_video"].items()
    ]
    means = [*outcome["means"], outcome["mean_difference"]]
    rows.append([f"Mean over {unit}s", *map(Score, means)])
    lines = [Table("", [f"{outcome['title']}, %", "A", "B", "A - B"], rows).text(), ""]
    if outcome["interval"]:
        lines.append(f"95% interval of A - B: {_interval_text(outcome)}")
    over, p_value = counted(count, unit), f"p = {outcome['p_value']:.4g}"
    if max(outcome["seeds"]) > 1:
        over += " and {} and {} seeds".format(*outcome["seeds"])
    if outcome["test"] == "t":
        lines.append(f"Paired t test over {over}, two-sided: {p_value}")
    else:
        kind = "exact" if outcome["exact"] else f"{PERMUTATIONS:,} draws"
        lines.append(f"Paired permutation test over {over}, two-sided, {kind}: {p_value}")
        if count < 6:
            lines.append(f"With {counted(count, unit)}, p cannot fall below {2 ** (1 - count):g}.")
    lines += _claim_lines(outcome)
    if undefined := outcome["undefined_in"]:
        lines.append(f"These videos have no such score, and were left out: {some(undefined)}")
    return "\n".join(lines)


def _claim_lines(outcome: Results) -> list[str]:
    seeds_a, seeds_b = outcome["seeds"]
    if outcome["claim"] == "methods":
        lines = ["This compares the two methods, since it allows for the luck of each seed."]
    elif seeds_a == seeds_b:
        lines = [
            "This compares these trained models, and not the methods that made them: with one "
            "seed, a difference may be the luck of training.",
            _MORE_SEEDS,
        ]
    else:
        method, model = ("A", "B") if seeds_a > 1 else ("B", "A")
        lines = [
            f"This compares the method of {method} with one trained model of {model}. It does not "
            f"compare the two methods, since another seed of {model} may score differently.",
            _MORE_SEEDS,
        ]
    if outcome["unit"] == "fold":
        lines.append("Each fold counts once, because its videos share one training run.")
    if len(outcome["by_video"]) == 1:
        lines.append("The result holds for that one video, and says nothing of others.")
    if 2 in outcome["seeds"]:
        lines.append("Two seeds measure luck poorly, so the interval is wide. A third helps a lot.")
    return lines
