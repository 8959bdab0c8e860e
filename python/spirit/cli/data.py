"""`spirit init`, and `spirit data` with its commands."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from spirit.cli import options

_format = click.option("--format", type=options.FORMAT, help="The layout of ROOT.")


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
    """Check a dataset, print its labels, or decode its videos into frame stores.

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
@click.option("--quick", is_flag=True, help="Decode only the first and last frame of each video.")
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
    """Report all of a dataset's problems. The status is non-zero only if there is an error.

    ROOT is a dataset's folder with --format, or a config. For a config, the split is checked too,
    and so is whether its pretrained weights are available.

    \b
    Examples:
      spirit data check ~/recordings --format table --contact-sheet sheet.png
      spirit data check /data/CholecT50 --format cholect50 --set data.split_file=split.json
    """
    from spirit.tools.data_check import check_data

    findings = check_data(
        source, format, overrides, contact_sheet, quick, show_out_of_body, overwrite, click.echo
    )
    if findings.errors:
        raise click.exceptions.Exit(1)


@data.command()
@click.argument("source", type=options.PATH)
@click.option("--format", type=options.FORMAT, help="The layout of SOURCE; by default table.")
@options.overrides
def labels(source: Path, format: str | None, overrides: tuple[str, ...]) -> None:
    """Print the labels as they are read. The output is itself a label file.

    SOURCE is a dataset, a label file or a config. A row without a label is time that was looked at
    and shows nothing. Time without a row is unknown.

    \b
    Examples:
      spirit data labels ~/recordings > labels-as-read.csv
      spirit data labels export.json --set data.format_options.fps=25
    """
    from spirit.importers.listing import labels_text

    for text in labels_text(source, format, overrides):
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
    """Decode frames once into frame stores, which are faster to read than videos.

    SOURCE is a config, or a dataset with --format. Its stores go into the cache, where training
    finds them. With --out, SOURCE is one video or folder of frames, and --set takes only data.crop.
    If packing is interrupted, the same command continues it.

    \b
    Examples:
      spirit data pack my.toml
      spirit data pack /data/cholec80 --format cholec80 --fps 8 --quality 90
      spirit data pack case1.mp4 --out case1.frames
    """
    from spirit.tools.packing import pack

    packed = pack(source, format, out, fps, size, quality, overrides)
    count = sum(map(len, packed))
    size_gb = sum(store.path.stat().st_size for store in packed) / 1e9
    click.echo(f"{count:,} frames, {size_gb:.3g} GB, in {out or packed[0].path.parent}")
