"""`spirit init`, and `spirit data` with its commands."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spirit.cli import options
from spirit.errors import log

if TYPE_CHECKING:
    from spirit.config.schema import Config

_format = click.option("--format", type=options.FORMAT, help="The layout of ROOT.")


def _config(source: Path, format: str | None, overrides: tuple[str, ...]) -> Config:
    """Take a dataset with its format, or else a config."""
    from spirit.config.experiments import load_config
    from spirit.config.settings import for_dataset
    from spirit.data.corpus import with_root

    if format:
        return for_dataset(source, format, overrides)
    if source.exists() and source.suffix != ".toml":
        raise click.UsageError(f"Name the layout of {source}, as in --format table")
    config = load_config(str(source), overrides)
    return config.model_copy(update={"data": with_root(config.data)})


@click.command()
@click.argument("root", type=options.PATH)
@click.option("--format", type=options.FORMAT, default="table", help="The layout of ROOT.")
@click.option(
    "--task",
    type=options.TASK,
    help="What to learn. By default it is the first of these that is labelled.",
)
@click.option("--out", type=options.PATH, default="spirit.toml", help="The config to write.")
@options.overrides
def init(root: Path, format: str, task: str | None, out: Path, overrides: tuple[str, ...]) -> None:
    """Write a commented config for your own data, with a split that keeps cases apart.

    \b
    Examples:
      spirit init ~/recordings
      spirit init ~/recordings --task phases --set data.split=surgeon --out phases.toml
    """
    from spirit.importers.init import write_starter_config

    write_starter_config(root, out, format, task, overrides)
    name = shlex.quote(str(out))
    click.echo(f"Wrote {out}. Next:\n  spirit data check {name}\n  spirit train {name}")


@click.group()
def data() -> None:
    """Check a dataset, print its labels, or pack it.

    \b
    Example:
      spirit data check ~/recordings --format table
    """


@data.command()
@click.argument("source", metavar="ROOT", type=options.PATH)
@_format
@options.overrides
@click.option(
    "--contact-sheet",
    type=options.PATH,
    help="Draw frames beside their labels into this PNG, JPEG or PDF file.",
)
@click.option("--quick", is_flag=True, help="Do not decode every frame.")
@options.show_out_of_body
@options.overwrite
def check(
    source: Path,
    format: str | None,
    overrides: tuple[str, ...],
    contact_sheet: Path | None,
    quick: bool,
    show_out_of_body: bool,
    overwrite: bool,
) -> None:
    """Report all of a dataset's problems. Only errors give a non-zero status.

    ROOT is a dataset with --format, or a config. Its split is then checked too, and whether the
    weights that it starts from can be had.

    \b
    Examples:
      spirit data check ~/recordings --format table --contact-sheet sheet.png
      spirit data check /data/CholecT50 --format cholect50 --set data.split_file=split.json
    """
    from spirit.storage.outputs import Outputs
    from spirit.tools.data_check import check_config, check_dataset

    outputs = Outputs("data check", overwrite)
    if contact_sheet:
        from spirit.study.contact_sheet import check_name, draw_contact_sheet
        from spirit.study.hiding.stills import Stills

        check_name(contact_sheet)
        outputs.file(contact_sheet)
    data = _config(source, format, overrides).data
    if format:
        options.refuse_unused(overrides, ["data"])
        findings = check_dataset(data, decode=not quick)
    else:
        findings = check_config(source, overrides, data, decode=not quick)
    click.echo(findings.text())
    if contact_sheet:
        stills = Stills(findings.recordings, show_out_of_body)
        with outputs.guarding():
            draw_contact_sheet(findings.recordings, findings.dataset.classes, stills, contact_sheet)
        log.info("Contact sheet: %s", contact_sheet)
    if findings.lacking:
        raise findings.lacking
    if findings.errors:
        raise click.exceptions.Exit(1)


@data.command()
@click.argument("source", type=options.PATH)
@click.option("--format", type=options.FORMAT, help="The layout of SOURCE; by default table.")
@options.overrides
def labels(source: Path, format: str | None, overrides: tuple[str, ...]) -> None:
    """Print the labels that were read, as CSV that reads back.

    SOURCE is a dataset, a label file or a config. A row without a label is time that was looked at
    and shows nothing. Time without a row is unknown.

    \b
    Examples:
      spirit data labels ~/recordings > labels-as-read.csv
      spirit data labels export.json --set data.format_options.fps=25
    """
    from spirit.importers.listing import labels_text

    if source.exists() and source.suffix != ".toml":
        format = format or "table"
    options.refuse_unused(overrides, ["data"])
    for text in labels_text(_config(source, format, overrides).data):
        click.echo(text.encode(), nl=False)


@data.command()
@click.argument("source", type=options.PATH)
@_format
@click.option("--out", type=options.PATH, help="The store to write, for one video or frame folder.")
@click.option("--fps", type=options.Number(0.001, 1000), help="Samples per second; by default 1.")
@click.option(
    "--size", type=click.IntRange(1, 8192), nargs=2, metavar="H W", help="By default 224 224."
)
@click.option("--quality", type=click.IntRange(1, 100), help="Keep frames as JPEG, which is lossy.")
@options.overrides
def pack(
    source: Path,
    format: str | None,
    out: Path | None,
    fps: float | None,
    size: tuple[int, int] | None,
    quality: int | None,
    overrides: tuple[str, ...],
) -> None:
    """Decode frames once into stores. An interrupted attempt is continued.

    SOURCE is a config, or a dataset with --format: its stores go into the cache, where training
    finds them. With --out, it is one video or frame folder, and --set takes data.crop alone.

    \b
    Examples:
      spirit data pack my.toml
      spirit data pack /data/cholec80 --format cholec80 --fps 8 --quality 90
      spirit data pack case1.mp4 --out case1.frames
    """
    from spirit.data import stores
    from spirit.data.recordings import pack_dataset
    from spirit.data.sampling import Sampling
    from spirit.loader import open_frames

    if out and (format or not all(pair.startswith("data.crop=") for pair in overrides)):
        raise click.UsageError("--out is for one recording; a dataset is packed into $SPIRIT_CACHE")
    if out:
        crop = Sampling.of(_config(source, "table", overrides).data).crop if overrides else None
        frames = open_frames(source, fps, size or ..., crop=crop)
        packed = stores.pack([stores.Job(frames, out, quality)])
    elif not format and source.is_file() and source.suffix != ".toml":
        raise click.UsageError(f"name the store for {source} with --out")
    else:
        options.refuse_unused(overrides, ["data", "cache", "runtime.threads"])
        given = {"data.fps": fps, "data.size": size and list(size), "cache.quality": quality}
        overrides += tuple(f"{key}={value}" for key, value in given.items() if value)
        packed = pack_dataset(_config(source, format, overrides))
    count = sum(map(len, packed))
    size_gb = sum(store.path.stat().st_size for store in packed) / 1e9
    click.echo(f"{count:,} frames, {size_gb:.3g} GB, in {out or packed[0].path.parent}")
