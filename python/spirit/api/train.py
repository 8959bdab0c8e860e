"""`spirit train`: from a config's name, or a run's folder, to the experiment that it stands for."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from spirit.config.code import code_names, with_code
from spirit.config.experiments import Expansion, Experiment, Variant, load_experiment
from spirit.config.settings import Overrides, locate, overlay, parse_overrides, validate
from spirit.errors import InputError, is_first_process, show_notices
from spirit.plugins import is_code
from spirit.recipes.experiment import run_experiment
from spirit.recipes.folds import with_folds
from spirit.recipes.inherit import inherit
from spirit.recipes.needs import listing_all
from spirit.runs.code import with_kept_code
from spirit.runs.folder import Run
from spirit.runs.latest import latest, note_attempt, remember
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
    note_attempt()
    folder = Path(out).expanduser() if out else None
    if (given := Run(Path(config).expanduser())).exists:
        if not resume or folder:
            raise InputError(
                f"{given.folder}: is a run; continue it with --resume alone, or name a config"
            )
        name, folder = given.about["name"], given.folder
    else:
        name = locate(os.fspath(config)).stem
    if resume and not folder:
        if not (last := latest(name)):
            raise InputError(
                f"there is no run of {name} to resume here; name its folder with --out"
            )
        folder = last.folder
    opening = partial(open_experiment, config, overrides or {}, trust_code)
    with listing_all(lambda: opening().variants, folder if resume else None):
        experiment = opening(with_folds)
        experiment.variants = [
            Variant(inherit(v.config, Trust(trust_code, code_names(v.config))), v.choices)
            for v in experiment.variants
        ]
        run = run_experiment(name, experiment, folder, resume, trust_code)
    if is_first_process():
        remember(run)
    kept = [with_kept_code(v.config, run.folder / v.folder) for v in experiment.variants]
    return TrainedRun(run.folder, tuple(name for config in kept for name in code_names(config)))


def open_experiment(
    config: Location, overrides: Overrides, trust_code: bool, expand: Expansion = list
) -> Experiment:
    """Read a config, or those in a run's folder, and find the code that they name."""
    if (run := Run(Path(config).expanduser())).exists:
        variants = _stored(run, overrides, trust_code)
        return Experiment(variants, run.about.get("ensembles", {}), run.about.get("rows", []))
    path = locate(os.fspath(config))
    experiment = load_experiment(str(path), overrides, expand)
    if Run(path.parent).exists:
        experiment.variants = [
            _with_stored_code(variant, path, overrides, trust_code)
            for variant in experiment.variants
        ]
    return experiment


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
