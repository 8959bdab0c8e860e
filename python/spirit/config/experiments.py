"""The runs that a config stands for: one, a sweep, an ensemble's members, or a table's rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spirit.config.recipes import expand
from spirit.config.schema import Config
from spirit.config.settings import (
    Origins,
    Overrides,
    Settings,
    locate,
    origins_of,
    overlay,
    parse_overrides,
    read_settings,
    settings_of,
)
from spirit.config.sweeps import MAX_RUNS, Variant, combinations, folder_name, without
from spirit.errors import InputError, suggestion

AVERAGES = ("scores", "logits")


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


def load_config(name: str, overrides: Overrides = ()) -> Config:
    """Return the settings of a config file or a shipped config. It needs no dataset.

    Of a sweep or a table, these are the settings of the first run.
    """
    return load_experiment(name, overrides).variants[0].config


def load_experiment(
    name: str,
    overrides: Overrides = (),
    add_folds: Callable[[list[Variant]], list[Variant]] | None = None,
    inherit_settings: Callable[[Settings, Origins], Settings] | None = None,
) -> Experiment:
    """Read a config's file, and those that it lists.

    Args:
        name: A file, or a shipped config.
        overrides: Settings on top of it.
        add_folds: Adds the runs that only the dataset knows of, such as one for each case.
        inherit_settings: Adds the settings that only other files know, such as `train.init`'s.
    """
    path, given, origins = locate(name), parse_overrides(overrides), origins_of(overrides)
    settings = overlay(read_settings(path, origins), given)

    def runs_of(settings: Settings) -> list[Variant]:
        runs = []
        for choices, own in combinations(settings, without(given, "table.", "ensemble."), origins):
            complete = inherit_settings(own, origins) if inherit_settings else own
            runs.append(Variant(expand(complete, path, origins), choices, own, origins))
        return add_folds(runs) if add_folds else runs

    if not any(key.startswith(("table.", "ensemble.")) for key in settings):
        return Experiment(runs_of(settings))
    loader = _ListedConfigs(path, settings, origins, runs_of)
    if "table.rows" in settings:
        for row in _names(settings, "table.rows"):
            loader.add_row(row)
    else:
        loader.add_ensemble(settings, None)
    loader.check_named()
    if len(loader.experiment.variants) > MAX_RUNS:
        raise InputError(f"{name}: has more runs than the limit of {MAX_RUNS}")
    return loader.experiment


class _ListedConfigs:
    """Loads the configs that a table or an ensemble lists, under its own settings."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        origins: Origins,
        runs_of: Callable[[Settings], list[Variant]],
    ) -> None:
        self.path = path
        self.origins = origins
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
            folder = self.experiment.add(
                replace(variant, choices=_with_name_first(stem, variant.choices))
            )
            self.experiment.rows.append(
                {"folder": folder, "choices": _with_name_first(title, variant.choices)}
            )

    def add_ensemble(self, settings: Settings, row: tuple[str, str] | None) -> None:
        """`row` is the name and the title that it has in a table."""
        names = _names(settings, "ensemble.members")
        average = settings.get("ensemble.average", AVERAGES[0])
        unknown = [key for key in settings if key.startswith("ensemble.")]
        if average not in AVERAGES or set(unknown) - {"ensemble.members", "ensemble.average"}:
            raise InputError(
                "[ensemble] has two keys: members, and average, which is 'scores' or 'logits'"
            )
        shared = without(settings, "table.", "ensemble.")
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
            folder = folder_name(_with_name_first(row[0], choices) if row else choices)
            self.experiment.ensembles[folder] = {"members": folders, "average": average}
            if folder:
                shown = _with_name_first(row[1], choices) if row else choices
                self.experiment.rows.append({"folder": folder, "choices": shown})

    def _add_member(self, name: str, variant: Variant, repeat: int) -> str:
        """A config that is listed again is trained with another seed."""
        config, choices = variant.config, _with_name_first(name, variant.choices)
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
            shared = without(self.settings, "table.")
        return overlay(overlay(read_settings(path, self.origins), shared), for_it)

    def check_named(self) -> None:
        for key in self.settings:
            name = key.split(".")[1] if key.startswith("table.") and key != "table.rows" else None
            # A row's settings may stay behind when `--set table.rows` leaves it out.
            if name and name not in self.loaded and name not in self.left_out:
                raise InputError(
                    f"{key}: the table has no row {name}{suggestion(name, self.loaded)}"
                )


def _with_name_first(name: object, choices: Settings) -> Settings:
    if "with" in choices:
        name = f"{name} + {choices['with']}"
    return {"with": name} | {key: value for key, value in choices.items() if key != "with"}


def _names(settings: Settings, key: str) -> list[str]:
    names = settings.get(key)
    if not isinstance(names, list) or not 0 < len(names) <= MAX_RUNS:
        raise InputError(f"{key} must be a list of configs")
    return [str(name) for name in names]
