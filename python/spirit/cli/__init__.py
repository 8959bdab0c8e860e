"""The `spirit` command. Commands import what they need when they run, so that help is quick.

A command parses its arguments and calls one typed function, which lives with the code that it
uses. Options that several commands share are in `options.py`.
"""

from __future__ import annotations

import errno
import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from spirit.cli import install
from spirit.errors import InputError, Notices, Stopped, first_line, is_first_process, log

# Each command's module in this package, and its function there.
_COMMANDS = {
    "train": "train:train",
    "eval": "train:evaluate",
    "predict": "predict:predict",
    "challenge": "predict:challenge",
    "review": "review:review",
    "label": "review:label",
    "agreement": "agreement:agreement",
    "summary": "summary:summary",
    "clips": "clips:clips",
    "live": "live:live",
    "export": "export:export",
    "share": "export:share",
    "features": "features:features",
    "score": "results:score",
    "compare": "results:compare",
    "table": "results:table",
    "init": "data:init",
    "data": "data:data",
    "cache": "cache:cache",
    "bench": "bench:bench",
    "doctor": "install:doctor",
}


class LazyCommands(Mapping[str, click.Command]):
    """Imports only the command that is run."""

    def __getitem__(self, name: str) -> click.Command:
        module, _, function = _COMMANDS[name].partition(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


def _stop(number: int, _: object) -> None:
    raise Stopped(number)


def _explanation(error: Exception) -> str | None:
    """Return the message for what a user can mend. Anything else is a fault here."""
    from spirit._native import LoaderError

    if isinstance(error, InputError | LoaderError):
        return str(error)
    if isinstance(error, OSError) and error.errno not in (None, errno.EPIPE):
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError):
        return (
            f"{first_line(error)}\nTry --set runtime.accumulate=4, "
            "runtime.checkpoint_activations=true, or a lower runtime.eval_batch_size"
        )
    return None


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        log.handlers, log.propagate = [Notices()], False
        log.setLevel(logging.INFO if is_first_process() else logging.ERROR)
        # Hugging Face's own bars would cut through ours.
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        before = signal.signal(signal.SIGTERM, _stop)
        try:
            return super().invoke(ctx)
        except (Stopped, KeyboardInterrupt) as stop:
            hint = (
                " To continue, run the same command with --resume."
                if ctx.invoked_subcommand == "train"
                else ""
            )
            log.info("Stopped.%s", hint)
            ctx.exit(128 + getattr(stop, "signal", signal.SIGINT))
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            if message := _explanation(error):
                raise click.ClickException(message) from None
            raise
        finally:
            signal.signal(signal.SIGTERM, before)


@click.group(
    cls=Commands,
    commands=LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=install.show_version,
    help="Show the version and build.",
)
def main() -> None:
    """Train and evaluate models of action triplets and phases in surgical video.

    \b
    Example:
      spirit train demo && spirit eval
    """
