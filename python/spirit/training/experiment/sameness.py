"""Refusing a sweep whose runs are the same. Its table would show their agreement as a result."""

from __future__ import annotations

from collections.abc import Sequence

from spirit.config.schema import SPLIT_KEYS
from spirit.config.sweeps import Variant
from spirit.data.corpus import with_root
from spirit.data.recordings import open_dataset
from spirit.data.records import Classes
from spirit.data.splits import Lists, make_split
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.training.experiment.notices import unread_settings

_SPLIT_KEYS = {f"data.{key}" for key in SPLIT_KEYS}


def refuse_same_runs(variants: Sequence[Variant], classes: Classes) -> None:
    swept = {key for variant in variants for key in variant.choices} - {"with"}
    _refuse_unread(variants, swept - _SPLIT_KEYS, classes)
    if swept & _SPLIT_KEYS:
        _refuse_same_splits(variants)


def _refuse_unread(variants: Sequence[Variant], swept: set[str], classes: Classes) -> None:
    """A key that some of a grid's runs read is no mistake."""
    for key in sorted(swept):
        runs = [variant for variant in variants if key in variant.choices]
        reasons = (_why_unread(key, run, classes) for run in runs)
        varies = len({str(run.choices[key]) for run in runs}) > 1
        reason = next(reasons) if varies else None
        reason = reason if reason and all(reasons) else None
        if varies and _give_one_config(key, runs):
            reason = reason or "its values all mean the same here"
        if reason:
            raise InputError(
                f"the sweep's runs would be the same: {key} has no effect, as {reason}. "
                "Take it out of the sweep"
            )


def _give_one_config(key: str, runs: Sequence[Variant]) -> bool:
    """Whether the runs that differ in this key alone are always equal, once it is resolved."""
    others = [repr({k: v for k, v in run.choices.items() if k != key}) for run in runs]
    configs = [run.config.model_dump_json() for run in runs]
    return len(set(zip(others, configs, strict=True))) == len(set(others)) < len(runs)


def _why_unread(key: str, run: Variant, classes: Classes) -> str | None:
    return next((why for why, keys in unread_settings(run, classes).items() if key in keys), None)


def _refuse_same_splits(variants: Sequence[Variant]) -> None:
    datasets, splits, runs = {}, dict[str, Lists](), dict[str, Variant]()
    for variant in variants:
        data, track = variant.config.data, task_named(variant.config.task).track
        # Many runs share a dataset and a split, and each is made once.
        if (source := track + data.model_dump_json(exclude={*SPLIT_KEYS})) not in datasets:
            datasets[source] = open_dataset(with_root(data), tracks=[track]).labelled_for(track)
        if (scheme := track + data.model_dump_json()) not in splits:
            splits[scheme] = make_split(datasets[source], data).lists
        others = {key: value for key, value in variant.choices.items() if key not in _SPLIT_KEYS}
        lists = {part: sorted(ids) for part, ids in splits[scheme].items()}
        if (twin := runs.setdefault(repr((others, lists)), variant)) is not variant:
            raise InputError(
                f"the sweep's runs {twin.folder} and {variant.folder} would be the same, since "
                "they split the videos alike. To test on each case or centre in turn, take "
                "the split out of the sweep, and set data.split = 'leave-one-out' or "
                "'leave-one-centre-out'"
            )
