"""`spirit --version` and `spirit doctor`: what this installation is, and can do."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from spirit.cli import options


def _build() -> list[str]:
    from importlib import metadata

    from spirit import _native

    ffmpeg, kind = _native.ffmpeg(), "optimised" if _native.OPTIMISED else "DEBUG, and so slow"
    video = "not built in, so only frame folders and stores open"
    return [
        f"spirit {metadata.version('spirit-surgical')}",
        f"Loader: {kind}; {_native.default_threads()} threads",
        f"FFmpeg: {f'{ffmpeg[0]}, {ffmpeg[1]}' if ffmpeg else video}",
        f"Codecs: {', '.join(['jpeg', 'png', *(ffmpeg[2] if ffmpeg else [])])}",
    ]


def show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        # From the driver, since importing torch takes seconds.
        cards = Path("/proc/driver/nvidia/gpus").glob("*/information")
        gpus = [path.read_text().splitlines()[0].partition(":")[2].strip() for path in cards]
        found = f"GPU: {', '.join(gpus) or 'none listed'}; `spirit doctor` shows what torch can use"
        click.echo("\n".join([*_build(), found]))
        context.exit()


@click.command()
@click.option("--run", is_flag=True, help="Also try each tuned path, in a minute or two.")
@options.as_json
def doctor(run: bool, as_json: bool) -> None:
    """Show the build, its codecs, the GPUs and the cache.

    With --run, a small model runs in bf16, compiled, through the copy stream, on several GPUs and
    as CUDA graphs, and each result is compared with plain fp32. Nothing is downloaded. The exit
    status is 1 if a check fails.

    \b
    Examples:
      spirit doctor
      spirit doctor --run --json
    """

    def show(lines: list[str]) -> None:
        # With --json, the lines are only progress.
        click.echo("\n".join(lines), err=as_json)

    build = _build()
    show(build)
    from spirit.tools.doctor.facts import as_lines, gather_facts

    facts = gather_facts()
    show(as_lines(facts))
    outcomes = []
    if run:
        from spirit.tools.doctor.checks import run_checks

        show([""])
        for outcome in run_checks():
            outcomes.append(outcome)
            show([f"{outcome.name:<12} {outcome.status:<8} {outcome.detail}"])
    if as_json:
        options.print_json({"build": build, **facts, "checks": list(map(asdict, outcomes))})
    if any(outcome.status == "failed" for outcome in outcomes):
        click.get_current_context().exit(1)
