"""`spirit train`: from a config's name, or a run's folder, to the experiment that it stands for."""

from __future__ import annotations

import os
from pathlib import Path

from spirit.config.code import code_names, with_code
from spirit.config.experiments import Experiment, Variant, load_experiment
from spirit.config.settings import Overrides, locate, overlay, parse_overrides, validate
from spirit.errors import InputError, show_notices
from spirit.plugins import is_code
from spirit.recipes.experiment import run_experiment
from spirit.recipes.folds import with_folds
from spirit.recipes.inherit import inherit
from spirit.runs.code import with_kept_code
from spirit.runs.folder import Run, latest
from spirit.runs.trained import Location, TrainedRun
from spirit.trust import Trust


def train(
    config: Location,
    overrides: Overrides | None = None,
    *,
    out: Location | None = None,
    resume: bool = False,
    trust_code: bool = False,
) -> TrainedRun:
    """Train a config, and evaluate it on its held-out videos.

    Args:
        config: A TOML file, the name of a shipped config or, with `resume`, a run folder.
        overrides: Settings on top of it, as in `{"train.epochs": 1}`.
        out: The run folder; by default a new one in `runs/`.
        resume: Go on with the run in `out`, or else with this config's latest.
        trust_code: Run the user's code that a stored run names: the one that is resumed by its
            folder, the one in `train.init`, or a teacher.

    Raises:
        InputError: A setting or a file is wrong. The message gives the cause and the cure.
    """
    show_notices()
    folder = Path(out).expanduser() if out else None
    if (given := Run(Path(config).expanduser())).exists:
        if not resume or folder:
            raise InputError(
                f"{given.folder}: is a run; continue it with --resume alone, or name a config"
            )
        name, folder = given.about["name"], given.folder
        variants = _stored(given, overrides or {}, trust_code)
        experiment = Experiment(
            variants, given.about.get("ensembles", {}), given.about.get("rows", [])
        )
    else:
        path = locate(os.fspath(config))
        name, experiment = path.stem, load_experiment(str(path), overrides or {}, with_folds)
        variants = experiment.variants
        if Run(path.parent).exists:
            variants = [_with_stored_code(v, path, overrides or {}, trust_code) for v in variants]
    experiment.variants = [
        Variant(
            inherit(variant.config, Trust(trust_code, code_names(variant.config))), variant.choices
        )
        for variant in variants
    ]
    if resume and not folder:
        if not (last := latest(name)):
            raise InputError(
                f"there is no run of {name} to resume here; name its folder with --out"
            )
        folder = last.folder
    run = run_experiment(name, experiment, folder, resume, trust_code)
    kept = [with_kept_code(v.config, run.folder / v.folder) for v in experiment.variants]
    return TrainedRun(run.folder, tuple(name for config in kept for name in code_names(config)))


def _stored(run: Run, overrides: Overrides, trust_code: bool) -> list[Variant]:
    """Return the configs in a run's folder, with `--set` on top."""
    given = parse_overrides(overrides)
    sizes = run.about.get("config_bytes", {})
    variants = []
    for member, choices in run.members or [(run, {})]:
        path = member.folder / "config.toml"
        # A cut-off config can still be valid, with defaults in place of what it has lost.
        if not member.exists and path.stat().st_size < sizes.get(member.folder.name, 0):
            raise InputError(
                f"{path}: is cut off. Resume by naming the sweep's config, with --out {run.folder}"
            )
        variant = Variant(validate(overlay(member.settings, given), path), choices)
        variants.append(_with_stored_code(variant, path, overrides, trust_code))
    return variants


def _with_stored_code(
    variant: Variant, path: Path, overrides: Overrides, trust_code: bool
) -> Variant:
    """Find the code that a run's `config.toml` names, which need not be this user's."""
    given = [value for value in parse_overrides(overrides).values() if isinstance(value, str)]
    trust = Trust(trust_code, tuple(filter(is_code, given)))
    return Variant(
        with_code(variant.config, lambda name: trust.locate(name, path)), variant.choices
    )
