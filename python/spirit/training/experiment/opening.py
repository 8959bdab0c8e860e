"""From a config's name, or a run's folder, to the experiment that it stands for."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from spirit.config.code import code_names, locate_code
from spirit.config.experiments import Experiment, load_experiment
from spirit.config.plugins import is_code
from spirit.config.plugins.trust import portable, using_own_code
from spirit.config.recipes import expand
from spirit.config.recipes.heads import LONG, short_keys
from spirit.config.schema import CLIP_KEYS
from spirit.config.settings import Overrides, Settings, locate, overlay, parse_overrides, validate
from spirit.config.sweeps import Variant
from spirit.errors import InputError, log
from spirit.evaluation.tasks import task_named
from spirit.models.card import open_card
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.runs.trained import Location


def open_experiment(config: Location, overrides: Overrides, lengthen: Any = None) -> Experiment:
    """Read a config, or those in a run's folder, and find the code and the model that they name."""
    given = parse_overrides(overrides)
    # The code that a run's `config.toml` names need not be this user's.
    own_code = [value for value in given.values() if isinstance(value, str) and is_code(value)]
    if (run := Run(Path(config).expanduser())).exists:
        members = run.members or [(run, {})]
        with using_own_code(own_code):
            variants = [replace(_stored(m, run, given), choices=c) for m, c in members]
        return Experiment(variants, run.about.get("ensembles", {}), run.about.get("rows", []))
    path = locate(os.fspath(config))

    def complete(settings: Settings, origins: Any) -> Settings:
        if Run(path.parent).exists:
            with using_own_code(own_code):
                settings = locate_code(settings, path)
        return _inherited(settings, path, origins) | settings

    return load_experiment(str(path), overrides, lengthen, complete)


def _stored(member: Run, whole: Run, given: Settings) -> Variant:
    """Return the config in a run's folder, with `--set` on top."""
    path = member.folder / "config.toml"
    # A cut-off config can still be valid, with defaults in place of what it has lost.
    size = whole.about.get("config_bytes", {}).get(member.folder.name, 0)
    if not member.exists and path.stat().st_size < size:
        raise InputError(
            f"{path}: is cut off. Resume by naming the sweep's config, with --out {whole.folder}"
        )
    settings = locate_code(overlay(member.settings, given), path)
    return Variant(expand(settings, path), {}, given | {"stages": settings.get("stages")})


def _inherited(settings: Settings, source: Path, origins: Any) -> Settings:
    """Return the model and clip form of `train.init`, where the config does not set them."""
    config = validate(
        {k: v for k, v in settings.items() if not k.startswith("stages")}, source, origins
    )
    if not config.train.init:
        return {}
    try:
        weights = weights_of(config.train.init)
    except InputError:
        # It is reported with all else that the experiment lacks.
        return {}
    with using_own_code(code_names(config)):
        card = open_card(weights)
    card.require_input(config.train.init)
    model, given = card.model, config.model.model_fields_set
    if "backbone" in given and portable(config.model.backbone) != portable(model.backbone):
        raise InputError(
            f"{config.train.init}: has the backbone {model.backbone}, but model.backbone is "
            f"{config.model.backbone}; leave model.backbone out"
        )
    if "backbone_options" in given and config.model.backbone_options != model.backbone_options:
        log.warning("No effect, as the backbone is that of train.init: model.backbone_options")
    left_out = given | {"head_options"} | ({"head"} if card.task != config.task else set())
    taken = {f"model.{key}": value for key, value in model.model_dump(exclude=left_out).items()}
    taken |= {f"data.{key}": getattr(card, key) for key in CLIP_KEYS}
    head = taken.get("model.head") or task_named(config.task).head_for(config.model.head)
    for name, value in model.head_options.items():
        if f"model.{name}" in short_keys(model.head):
            taken[f"model.{name}"] = value
        elif head == model.head:
            taken[LONG + name] = value
    return {key: value for key, value in taken.items() if key not in settings}
