"""Refusing a sweep whose runs are the same. Its table would show their agreement as a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from spirit.config.schema import SPLIT_KEYS
from spirit.data.corpus import with_root
from spirit.data.recordings import open_dataset
from spirit.data.splits import Lists, make_split
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.training.experiment.plan import Plan

_SPLIT_KEYS = {f"data.{key}" for key in SPLIT_KEYS}


def refuse_duplicate_runs(plans: Sequence[Plan]) -> None:
    if len({plan.folder for plan in plans}) < len(plans):
        raise InputError("the sweep lists a value twice, or two that differ in punctuation alone")
    swept = {key for plan in plans for key in plan.variant.choices} - {"with"}
    for key in sorted(swept - _SPLIT_KEYS):
        _refuse_if_ignored(key, [plan for plan in plans if key in plan.variant.choices])
    if swept & _SPLIT_KEYS:
        _refuse_same_splits(plans)


def _other_choices(plan: Plan, keys: Collection[str]) -> str:
    return repr({key: value for key, value in plan.variant.choices.items() if key not in keys})


def _refuse_if_ignored(key: str, plans: Sequence[Plan]) -> None:
    """A key that changes only some of a grid's runs is no mistake."""
    groups = defaultdict(list)
    for plan in plans:
        groups[_other_choices(plan, [key])].append(plan.settings)
    varies = len(groups) < len(plans)
    if varies and all(settings == group[0] for group in groups.values() for settings in group):
        reason = plans[0].ignores(key) or "its values all mean the same here"
        raise InputError(
            f"the sweep's runs would be the same: {key} has no effect, as {reason}. Take it out "
            "of the sweep"
        )


def _refuse_same_splits(plans: Sequence[Plan]) -> None:
    datasets, splits, runs = {}, dict[str, Lists](), dict[str, Plan]()
    for plan in plans:
        data, track = plan.config.data, task_named(plan.config.task).track
        # Many runs share a dataset and a split, and each is made once.
        source = track + data.model_dump_json(exclude=set(SPLIT_KEYS))
        scheme = track + data.model_dump_json()
        if source not in datasets:
            datasets[source] = open_dataset(with_root(data), tracks=[track]).labelled_for(track)
        if scheme not in splits:
            splits[scheme] = make_split(datasets[source], data).lists
        lists = {part: sorted(ids) for part, ids in splits[scheme].items()}
        twin = runs.setdefault(_other_choices(plan, _SPLIT_KEYS) + repr(lists), plan)
        if twin is not plan:
            raise InputError(
                f"the sweep's runs {twin.folder} and {plan.folder} would be the same, since "
                "they split the videos alike. To test on each case or centre in turn, take "
                "the split out of the sweep, and set data.split = 'leave-one-out' or "
                "'leave-one-centre-out'"
            )
