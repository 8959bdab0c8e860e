"""`spirit bench`."""

from __future__ import annotations

from pathlib import Path

import click

from spirit.cli import options


@click.group()
def bench() -> None:
    """Measure speed on this machine.

    \b
    Example:
      spirit bench loader case1.mp4
    """


@bench.command()
@click.argument("path", type=options.PATH, required=False)
@click.option("--threads", type=click.IntRange(1, 1024), help="By default one per core, up to 16.")
@click.option("--seconds", type=options.Number(0.01), default=2, help="Time to spend on each row.")
@options.as_json
def loader(path: Path | None, threads: int | None, seconds: float, as_json: bool) -> None:
    """Time decoding, clips and packing.

    PATH is a video, a frame folder, a store, or a folder of those. By default a video is generated.

    \b
    Example:
      spirit bench loader /data/cholec80/videos/video01.mp4
    """
    from spirit.tools.bench import loader as measuring

    results = measuring.measure(path, threads, seconds)
    if as_json:
        options.print_json(results)
    else:
        click.echo(measuring.as_text(results))


@bench.command()
@click.argument("config", required=False)
@options.overrides
@click.option(
    "--steps", type=click.IntRange(1), help="Timed steps; by default 20 on a GPU, else 2."
)
@click.option("--counts", is_flag=True, help="Only count parameters and GMACs; also for a table.")
@options.as_json
def model(
    config: str | None, overrides: tuple[str, ...], steps: int | None, counts: bool, as_json: bool
) -> None:
    """Time a config's model beside a plain baseline, with random weights and generated frames.

    CONFIG is by default allcenters. Without a GPU, that gets a ViT-S, and any config with large
    frames gets batches of 4, unless --set says otherwise. An ensemble costs its members' sum.

    \b
    Examples:
      spirit bench model
      spirit bench model allcenters --set train.run_len=4
      spirit bench model table-6 --counts
    """
    from spirit.tools.bench import counts as counting
    from spirit.tools.bench import model as measuring

    if counts:
        results = counting.count(config or "allcenters", overrides)
    else:
        results = measuring.measure(config, overrides, steps)
    if as_json:
        options.print_json(results)
    else:
        click.echo(counting.as_text(results) if counts else measuring.as_text(results))
