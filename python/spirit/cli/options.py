"""Options that several commands take."""

from __future__ import annotations

import functools
import json
import math
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import click

from spirit.config.plugins import Registry
from spirit.config.plugins.registries import READERS, TASKS
from spirit.errors import InputError

Command = Callable[..., Any]


class Location(click.Path):
    """A path, in which `~` is the home folder even where the shell left it alone."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(value).expanduser()


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number", param, ctx)
        return number


class Part(click.ParamType):
    """One of our names for a part, in any case and either number, or a user's class."""

    def __init__(self, name: str, registry: Registry) -> None:
        self.name, self.registry = name, registry

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join(self.registry.built_in)}|FILE.py:CLASS]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.registry.check(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


PATH = Location()
FORMAT = Part("format", READERS)
TASK = Part("task", TASKS)
PART = click.Choice(["train", "val", "test", "seen"])

overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a config key."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
by = click.option(
    "--by", multiple=True, type=click.Choice(["class", "video", "centre"]), help="Add a table."
)
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to run."
)
ensemble = click.option(
    "--ensemble", type=PATH, multiple=True, metavar="RUN", help="Average with this run too."
)
overwrite = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace files that would otherwise be refused, such as those that somebody has edited.",
)
show_out_of_body = click.option(
    "--show-out-of-body",
    is_flag=True,
    help="Do not hide the frames that show the theatre, its staff or the patient's skin.",
)
join = click.option(
    "--join", is_flag=True, help="Take the videos of each folder as one recording, in name order."
)
threshold = click.option(
    "--threshold",
    type=Number(0, 1),
    default=0.5,
    help="The least score at which a triplet or an event counts as present.",
)
corrections = click.option(
    "--corrections",
    type=PATH,
    help="A dataset or label file, whose labels replace the predictions wherever it has some.",
)
folder_fps = click.option(
    "--folder-fps",
    type=Number(0.001, 1000),
    help="How many file numbers make a second in a frame folder. By default as in training, but "
    "1 for files numbered one by one.",
)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


rules = together(
    click.option(
        "--protocol",
        type=click.Choice(["paper", "starter-kit"]),
        default="paper",
        help="Triplets: starter-kit rounds and averages as the challenge's kit does.",
    ),
    click.option(
        "--no-nulls",
        "nulls",
        is_flag=True,
        callback=lambda context, option, given: not given,
        help="Triplets: leave null triplets out of AP_IVT.",
    ),
    click.option(
        "--relaxed",
        type=Number(0),
        default=0,
        metavar="SECONDS",
        help="Phases: forgive a change that is this early or late.",
    ),
    click.option(
        "--background",
        multiple=True,
        metavar="PHASE",
        help="Phases: leave this class out of the edit score and segmental F1.",
    ),
)


def labels(required: bool) -> Callable[[Command], Command]:
    """The options that name a dataset's labels: `data`, `format` and `overrides`."""

    def checked(context: click.Context, option: click.Parameter, given: Any) -> Any:
        refuse_unused(given, ["data"])
        return given

    return together(
        click.option("--data", type=PATH, required=required, help="The dataset, or its labels."),
        click.option("--format", type=FORMAT, required=required, help="Its layout."),
        click.option(
            "--set",
            "overrides",
            multiple=True,
            callback=checked,
            metavar="KEY=VALUE",
            help="Set a key of [data].",
        ),
    )


def refuse_unused(overrides: Iterable[str], used: Collection[str]) -> None:
    """Refuse a `--set` key that is not among the keys and tables that this command uses."""
    from spirit.config import settings

    settings.refuse_unused(overrides, used, f"`{click.get_current_context().command_path}`")


def print_path(path: Path) -> None:
    """Print a path's own bytes, which need not be UTF-8."""
    click.echo(os.fsencode(path))


def print_json(content: object) -> None:
    click.echo(json.dumps(content, indent=1, allow_nan=False))


def trust_code(command: Command) -> Command:
    """Add `--trust-code`. It holds for all that the command does, which need not pass it on."""

    @click.option(
        "--trust-code",
        is_flag=True,
        help="Run the Python code that a stored run names, such as its own head.",
    )
    @functools.wraps(command)
    def with_trust(*arguments: Any, trust_code: bool, **given: Any) -> Any:
        from spirit.config.plugins.trust import trusting

        with trusting(trust_code):
            return command(*arguments, **given)

    return with_trust
