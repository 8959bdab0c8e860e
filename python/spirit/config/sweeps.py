"""The runs of one config: itself, or one for each combination of its `[sweep]`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from spirit.config.plugins import short_name
from spirit.config.roots import moved_with_root
from spirit.config.schema import Config
from spirit.config.settings import Origins, Settings, locate, overlay, read_settings
from spirit.errors import InputError

MAX_RUNS = 1000


@dataclass(frozen=True)
class Variant:
    """One run of a config.

    Attributes:
        config: Its settings, with its stages written out.
        choices: The values of the swept keys that make it. They are empty for a single run.
        given: Its settings as files and `--set` gave them.
        origins: The keys among those that the user wrote, and where.
    """

    config: Config
    choices: Settings
    given: Settings
    origins: Origins = field(default_factory=dict)

    @property
    def folder(self) -> str:
        """Its folder within the experiment's; empty if it is the only run."""
        return folder_name(self.choices)


def folder_name(choices: Settings) -> str:
    words = (
        f"{key.rpartition('.')[2]}-{value}".removeprefix("with-") for key, value in choices.items()
    )
    return re.sub(r"[^\w.-]+", "-", "_".join(words)).strip(".-")[:200]


def without(settings: Settings, *prefixes: str) -> Settings:
    return {key: value for key, value in settings.items() if not key.startswith(prefixes)}


def combinations(
    settings: Settings, overrides: Settings, origins: Origins
) -> Iterator[tuple[Settings, Settings]]:
    """Yield each run's values of the swept keys, and all its settings."""
    axes = {
        key.removeprefix("sweep."): values
        for key, values in settings.items()
        if key.startswith("sweep.")
    }
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"sweep.{key} must be a list of values, and not {values!r:.80}")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the sweep has {count:,} runs, which is past the limit of {MAX_RUNS}")
    for values in itertools.product(*axes.values()):
        choices, merged = dict(zip(axes, values, strict=True)), settings
        if "with" in choices:
            layer = locate(str(choices["with"]))
            merged = overlay(overlay(merged, read_settings(layer, origins)), overrides)
            choices["with"] = layer.stem
        swept = {key: value for key, value in choices.items() if key != "with"}
        fixed = {key: value for key, value in merged.items() if key not in swept}
        if "data.root" in swept:
            fixed |= moved_with_root(merged, overrides | swept)
        shown = {key: short_name(value) for key, value in choices.items()}
        # The swept keys come last, since the later of a key's two spellings counts.
        yield shown, without(fixed, "sweep.") | swept
