"""The runs that a config stands for: one, a sweep, an ensemble's members, or a table's rows."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spirit.config.plugins import scripts
from spirit.config.recipes import expand
from spirit.config.schema import Config
from spirit.config.settings import (
    Overrides,
    Settings,
    locate,
    overlay,
    parse_overrides,
    read_settings,
    settings_of,
)
from spirit.errors import InputError, some, suggestion

MAX_RUNS = 1000
AVERAGES = ("scores", "logits")


@dataclass(frozen=True)
class Variant:
    """One run of a config, the values of the swept keys that make it, and all that was given."""

    config: Config
    choices: Settings
    given: Settings

    @property
    def folder(self) -> str:
        """Its folder within the experiment's; empty if it is the only run."""
        return folder_name(self.choices)


Expansion = Callable[[list[Variant]], list[Variant]]
Completion = Callable[[Settings], Settings]


@dataclass
class Experiment:
    """What `spirit train` does. `rows` and `ensembles` are stored in its `run.json`.

    Attributes:
        variants: The runs to train, each once.
        ensembles: For each ensemble's folder, its `members`' folders and its `average`. The
            folder is empty if the experiment is this one ensemble.
        rows: The `folder` and `choices` of each run or ensemble that the results show; nothing if
            those are just `variants`.
    """

    variants: list[Variant] = field(default_factory=list)
    ensembles: dict[str, dict[str, Any]] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, variant: Variant) -> str:
        """Return the folder of a run, which rows and ensembles with the same settings share."""
        for other in self.variants:
            if settings_of(other.config) == settings_of(variant.config):
                return other.folder
        self.variants.append(variant)
        return variant.folder


def folder_name(choices: Settings) -> str:
    words = (
        f"{key.rpartition('.')[2]}-{value}".removeprefix("with-") for key, value in choices.items()
    )
    return re.sub(r"[^\w.-]+", "-", "_".join(words)).strip(".-")[:200]


def load(name: str, overrides: Overrides = ()) -> list[Variant]:
    """Return the runs that training a config trains."""
    return load_experiment(name, overrides).variants


def load_single(name: str, overrides: Overrides = ()) -> Config:
    """Return a config's first run."""
    return load(name, overrides)[0].config


def load_experiment(
    name: str, overrides: Overrides = (), lengthen: Expansion = list, complete: Completion = dict
) -> Experiment:
    """Read a config's file, and those that it lists.

    Args:
        lengthen: Adds to a sweep what only its dataset knows, such as a fold for each case.
        complete: Adds to a run's settings what only other files know, such as `train.init`'s model.
    """
    path, given = locate(name), parse_overrides(overrides)
    settings = overlay(read_settings(path), given)
    for_runs = _without(given, "table.", "ensemble.")

    def runs_of(settings: Settings) -> list[Variant]:
        return lengthen(_sweep(settings, for_runs, path, complete))

    if not any(key.startswith(("table.", "ensemble.")) for key in settings):
        return Experiment(runs_of(settings))
    loader = _Listed(path, settings, runs_of)
    if "table.rows" in settings:
        for row in _names(settings, "table.rows", path):
            loader.add_row(row)
    else:
        loader.add_ensemble(settings, None)
    loader.check_named()
    if len(loader.experiment.variants) > MAX_RUNS:
        raise InputError(f"{path}: is past the limit of {MAX_RUNS} runs")
    return loader.experiment


class _Listed:
    """Loads the configs that a table or an ensemble lists, under its own settings."""

    def __init__(
        self, path: Path, settings: Settings, runs_of: Callable[[Settings], list[Variant]]
    ) -> None:
        self.path = path
        self.runs_of = runs_of
        self.settings = settings
        self.experiment = Experiment()
        self.loaded: list[str] = []
        listed = read_settings(path).get("table.rows")
        self.left_out = [Path(str(row)).stem for row in listed] if isinstance(listed, list) else []

    def add_row(self, name: str) -> None:
        stem = locate(name).stem
        settings, title = self._settings_of(name), self.settings.get(f"table.{stem}.title", stem)
        if "ensemble.members" in settings:
            self.add_ensemble(settings, (stem, str(title)))
            return
        for variant in self.runs_of(settings):
            folder = self.experiment.add(replace(variant, choices=_led_by(stem, variant.choices)))
            self.experiment.rows.append(
                {"folder": folder, "choices": _led_by(title, variant.choices)}
            )

    def add_ensemble(self, settings: Settings, row: tuple[str, str] | None) -> None:
        """`row` is the name and the title that it has in a table."""
        names = _names(settings, "ensemble.members", self.path)
        average = settings.get("ensemble.average", AVERAGES[0])
        unknown = [key for key in settings if key.startswith("ensemble.")]
        if average not in AVERAGES or set(unknown) - {"ensemble.members", "ensemble.average"}:
            raise InputError(
                f"{self.path}: [ensemble] takes members, and average = {some(AVERAGES)}"
            )
        shared = _without(settings, "table.", "ensemble.")
        members = [self.runs_of(self._settings_of(name, shared)) for name in names]
        if any(
            [v.choices for v in member] != [v.choices for v in members[0]] for member in members
        ):
            raise InputError(f"{self.path}: the members of an ensemble must have the same sweep")
        for variants in zip(*members, strict=True):
            folders = [
                self._add_member(locate(name).stem, variant, repeat=names[:k].count(name))
                for k, (name, variant) in enumerate(zip(names, variants, strict=True))
            ]
            choices = variants[0].choices
            folder = folder_name(_led_by(row[0], choices) if row else choices)
            self.experiment.ensembles[folder] = {"members": folders, "average": average}
            if folder:
                shown = _led_by(row[1], choices) if row else choices
                self.experiment.rows.append({"folder": folder, "choices": shown})

    def _add_member(self, name: str, variant: Variant, repeat: int) -> str:
        """A config that is listed again is trained with another seed."""
        config, choices = variant.config, _led_by(name, variant.choices)
        if repeat:
            # Far from the seeds that a sweep lists, so that its ensembles share no member.
            train = config.train.model_copy(update={"seed": config.train.seed + 1000 * repeat})
            config = config.model_copy(update={"train": train})
            choices["train.seed"] = train.seed
        return self.experiment.add(replace(variant, config=config, choices=choices))

    def _settings_of(self, name: str, shared: Settings | None = None) -> Settings:
        """Read a listed config, under the shared settings and those in `[table.NAME]`."""
        path = locate(name)
        self.loaded.append(path.stem)
        prefix = f"table.{path.stem}."
        for_it = {
            k.removeprefix(prefix): v for k, v in self.settings.items() if k.startswith(prefix)
        }
        for_it.pop("title", None)
        if shared is None:
            shared = _without(self.settings, "table.")
        return overlay(overlay(read_settings(path), shared), for_it)

    def check_named(self) -> None:
        for key in self.settings:
            name = key.split(".")[1] if key.startswith("table.") and key != "table.rows" else None
            # A row's settings may stay behind when `--set table.rows` leaves it out.
            if name and name not in self.loaded and name not in self.left_out:
                raise InputError(f"{self.path}: {key} names no row{suggestion(name, self.loaded)}")


def _led_by(name: object, choices: Settings) -> Settings:
    if "with" in choices:
        name = f"{name} + {choices['with']}"
    return {"with": name} | {key: value for key, value in choices.items() if key != "with"}


def _without(settings: Settings, *prefixes: str) -> Settings:
    return {key: value for key, value in settings.items() if not key.startswith(prefixes)}


def _names(settings: Settings, key: str, path: Path) -> list[str]:
    names = settings.get(key)
    if not isinstance(names, list) or not 0 < len(names) <= MAX_RUNS:
        raise InputError(f"{path}: {key} must be a list of configs")
    return [str(name) for name in names]


def _sweep(settings: Settings, given: Settings, path: Path, complete: Completion) -> list[Variant]:
    """Return one run, or one for each combination of the `[sweep]`."""
    axes = {k.removeprefix("sweep."): v for k, v in settings.items() if k.startswith("sweep.")}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{path}: sweep.{key} must be a list of values")
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise InputError(f"{path}: the sweep is past the limit of {MAX_RUNS} runs")
    variants = []
    for values in itertools.product(*axes.values()):
        choices, merged = dict(zip(axes, values, strict=True)), settings
        if "with" in choices:
            layer = locate(str(choices["with"]))
            merged = overlay(overlay(merged, read_settings(layer)), given)
            choices["with"] = layer.stem
        # The swept keys come last, since the later of a key's two spellings counts.
        merged = _without({k: v for k, v in merged.items() if k not in choices} | choices, "sweep.")
        merged.pop("with", None)
        choices = {key: scripts.shown(value) for key, value in choices.items()}
        variants.append(Variant(expand(complete(merged), path), choices, merged))
    return variants
