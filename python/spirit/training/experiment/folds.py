"""Leaving out each case or centre in turn, as a sweep whose length the dataset decides."""

from __future__ import annotations

from collections.abc import Sequence

from spirit.config.schema import IN_TURN, Data
from spirit.config.sweeps import MAX_RUNS, Variant
from spirit.data.corpus import with_root
from spirit.data.recordings import open_dataset
from spirit.data.splits import cases_in_turn, groups_in_turn, held_out_fact, spelt
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named


def with_folds(variants: Sequence[Variant]) -> list[Variant]:
    """Replace each run of a `leave-one-` split that names no fold by a run for every fold."""
    runs = []
    for variant in variants:
        config, folds = (
            variant.config,
            _folds(variant.config.data, task_named(variant.config.task).track),
        )
        for fold in folds:
            data = config.data.model_copy(update={"fold": fold})
            choices = variant.choices | {"data.fold": fold}
            runs.append(
                Variant(
                    config.model_copy(update={"data": data}),
                    choices,
                    variant.given,
                    variant.origins,
                )
            )
        if not folds:
            runs.append(variant)
        if len(runs) > MAX_RUNS:
            raise InputError(
                f"leaving out each case is past the limit of {MAX_RUNS} runs; list fewer videos "
                "in data.train, or choose another data.split"
            )
    return runs


def _folds(data: Data, track: str) -> list[int]:
    """A case whose videos are all dropped keeps its number, and has no run."""
    is_named = "fold" in data.model_fields_set or data.held_out is not None
    if data.split not in IN_TURN or is_named or data.test is not None or data.split_file:
        return []
    dataset = open_dataset(with_root(data), tracks=[track]).labelled_for(track)
    dataset.raise_errors()
    fact, dropped = held_out_fact(data), set(spelt(dataset, data.drop))
    tests = groups_in_turn(dataset, data, fact).values() if fact else cases_in_turn(dataset, data)
    return [fold for fold, test in enumerate(tests, 1) if {*test} - dropped]
