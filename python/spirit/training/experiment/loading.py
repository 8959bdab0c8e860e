"""From a config's name, or a run's folder, to the runs that it stands for.

`config/experiments.py` reads the files. This adds what only a dataset or a trained model knows.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from spirit.config.code import code_names, locate_code
from spirit.config.experiments import Experiment, load_experiment
from spirit.config.plugins import is_code
from spirit.config.plugins.trust import portable, using_own_code
from spirit.config.recipes import expand
from spirit.config.recipes.heads import LONG, short_keys
from spirit.config.schema import CLIP_KEYS, IN_TURN, Config
from spirit.config.settings import (
    Origins,
    Overrides,
    Settings,
    locate,
    origins_of,
    overlay,
    parse_overrides,
    validate,
)
from spirit.config.sweeps import MAX_RUNS, Variant, without
from spirit.data.corpus import with_root
from spirit.data.recordings import open_dataset
from spirit.data.splits import cases_in_turn, dataset_ids, groups_in_turn, held_out_fact
from spirit.errors import InputError, MissingPrerequisites, log
from spirit.evaluation.tasks import task_named
from spirit.models.card import open_card
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.runs.trained import Location
from spirit.training.experiment.prerequisites import missing_data


def open_experiment(config: Location, overrides: Overrides) -> Experiment:
    """Read a config, or those in a run's folder, and find the code and the model that they name."""
    given = parse_overrides(overrides).values()
    # The code that a run's `config.toml` names need not be this user's, but that in `--set` is.
    with using_own_code(value for value in given if isinstance(value, str) and is_code(value)):
        if (run := Run(Path(config).expanduser())).exists:
            members = run.members or [(run, {})]
            variants = [_stored(member, choices, run, overrides) for member, choices in members]
            return Experiment(variants, run.about.get("ensembles", {}), run.about.get("rows", []))
        path = locate(os.fspath(config))

        def inherit_settings(settings: Settings, origins: Origins) -> Settings:
            if Run(path.parent).exists:
                settings = locate_code(settings, path)
            return _settings_of_init(settings, path, origins) | settings

        return load_experiment(str(path), overrides, with_folds, inherit_settings)


def _stored(member: Run, choices: Settings, whole: Run, overrides: Overrides) -> Variant:
    """Return the config in a run's folder, with `--set` on top."""
    path, origins = member.folder / "config.toml", origins_of(overrides)
    # A cut-off config can still be valid, with defaults in place of what it has lost.
    size = whole.about.get("config_bytes", {}).get(member.folder.name, 0)
    if not member.exists and path.stat().st_size < size:
        raise InputError(
            f"{path}: is cut off. Resume by naming the sweep's config, with --out {whole.folder}"
        )
    settings = locate_code(overlay(member.settings, parse_overrides(overrides)), path)
    return Variant(expand(settings, path, origins), choices, settings, origins)


def _settings_of_init(settings: Settings, source: Path, origins: Origins) -> Settings:
    """Return the model and the clips of `train.init`, where the config does not set them."""
    config = validate(without(settings, "stages"), source, origins)
    if not config.train.init:
        return {}
    try:
        weights = weights_of(config.train.init)
    except InputError:
        # It is reported with all else that is missing.
        return {}
    with using_own_code(code_names(config)):
        card = open_card(weights)
    if card.features:
        raise InputError(
            f"train.init: {config.train.init} was trained on data.features, so it has no backbone "
            "or head to start from. Leave train.init out, and train on all the features"
        )
    model, given = card.model, config.model.model_fields_set
    if "backbone" in given and portable(config.model.backbone) != portable(model.backbone):
        raise InputError(
            f"train.init: that model has the backbone {model.backbone}, but model.backbone is "
            f"{config.model.backbone}. Add --set model.backbone={model.backbone}"
        )
    if "backbone_options" in given and config.model.backbone_options != model.backbone_options:
        log.warning("model.backbone_options is ignored, because the backbone is train.init's")
    left_out = {*given, "head_options"}
    if card.task != config.task:
        left_out.add("head")
    taken = {f"model.{key}": value for key, value in model.model_dump(exclude=left_out).items()}
    taken |= {f"data.{key}": getattr(card, key) for key in CLIP_KEYS}
    head = taken.get("model.head") or task_named(config.task).head_for(config.model.head)
    for name, value in model.head_options.items():
        if f"model.{name}" in short_keys(model.head):
            taken[f"model.{name}"] = value
        elif head == model.head:
            taken[LONG + name] = value
    return {key: value for key, value in taken.items() if key not in settings}


def with_folds(variants: list[Variant]) -> list[Variant]:
    """Replace each run of a `leave-one-` split that names no fold by a run for every fold."""
    runs = []
    for variant in variants:
        runs += [_in_fold(variant, fold) for fold in _folds(variant.config)] or [variant]
        if len(runs) > MAX_RUNS:
            raise InputError(
                f"leaving out each case is past the limit of {MAX_RUNS} runs. List fewer videos "
                "in data.train, or choose another data.split"
            )
    return runs


def _in_fold(variant: Variant, fold: int) -> Variant:
    data = variant.config.data.model_copy(update={"fold": fold})
    config = variant.config.model_copy(update={"data": data})
    return replace(variant, config=config, choices=variant.choices | {"data.fold": fold})


def _folds(config: Config) -> list[int]:
    """A case whose videos are all dropped keeps its number, and has no run."""
    data, track = config.data, task_named(config.task).track
    is_named = "fold" in data.model_fields_set or data.held_out is not None
    if data.split not in IN_TURN or is_named or data.test is not None or data.split_file:
        return []
    # A dataset that is not there is reported with all else that is missing.
    if any(missing_data(data)):
        return []
    try:
        dataset = open_dataset(with_root(data), tracks=[track]).labelled_for(track)
    except MissingPrerequisites:
        return []
    dataset.raise_errors()
    fact, dropped = held_out_fact(data), set(dataset_ids(dataset, data.drop))
    tests = groups_in_turn(dataset, data, fact).values() if fact else cases_in_turn(dataset, data)
    return [fold for fold, test in enumerate(tests, 1) if set(test) - dropped]
