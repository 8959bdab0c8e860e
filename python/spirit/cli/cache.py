"""`spirit cache`."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from spirit.cli import options
from spirit.errors import counted


def _size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """List or prune the cache of decoded frames, features and classifiers.

    \b
    Examples:
      spirit cache
      spirit cache prune --to 20
    """
    if not context.invoked_subcommand:
        context.invoke(list_cache, as_json=as_json)


@cache.command("list")
@click.option("--videos", is_flag=True, help="One row for each video.")
@options.as_json
def list_cache(videos: bool, as_json: bool) -> None:
    """Show what the cache holds. With --json: every file, with its video and its backbone.

    \b
    Example:
      spirit cache list --videos
    """
    from spirit.evaluation.reports.tables import Cell, Table
    from spirit.storage.cache.pruning import describe_cache

    content = describe_cache()
    if as_json:
        options.print_json(content)
        return
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for entry in content["entries"]:
        groups[_title(entry), _origin(entry, videos)].append(entry)
    rows: list[list[Cell]] = [
        [
            *names,
            len(group),
            _size(sum(entry["bytes"] for entry in group)),
            round(min(entry["days_unused"] for entry in group)),
        ]
        for names, group in sorted(groups.items())
    ]
    rows += [[name, "", "", _size(size), ""] for name, size in content["other"].items() if size]
    if rows:
        click.echo(Table("", ["What", "From", "Files", "Size", "Days unused"], rows).text() + "\n")
    click.echo(f"{_size(content['bytes'])} in {content['folder']}")


def _title(entry: dict[str, Any]) -> str:
    title = f"{entry['kind']} of {entry['backbone']}" if entry["backbone"] else entry["kind"]
    return title if entry["budgeted"] else f"{title} (outside the budget)"


def _origin(entry: dict[str, Any], by_video: bool) -> str:
    if not entry["source"]:
        return "unknown: it has no record"
    return entry["source"] if by_video else str(Path(entry["source"]).parent)


@cache.command()
@click.option(
    "--to",
    "to_gb",
    type=options.Number(0),
    metavar="GB",
    help="Also remove the longest unused entries, until this much is left.",
)
@click.option(
    "--older-than",
    "days",
    type=options.Number(0),
    metavar="DAYS",
    help="Also remove what has not been used for this long.",
)
@click.option("--all", "everything", is_flag=True, help="Remove every entry.")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
def prune(to_gb: float | None, days: float | None, everything: bool, dry_run: bool) -> None:
    """Remove damaged and unfinished files. What a running command uses always stays.

    \b
    Examples:
      spirit cache prune
      spirit cache prune --older-than 30 --dry-run
    """
    from spirit.storage.cache.pruning import plan_pruning

    pruning = plan_pruning(to_gb, days, everything)
    paths = [entry.path for entry in pruning.entries] + pruning.leftovers
    amount = f"{counted(len(paths), 'file')}, {_size(pruning.bytes)}"
    if dry_run:
        click.echo("".join(f"{path}\n" for path in paths) + f"Would remove {amount}")
    else:
        pruning.apply()
        click.echo(f"Removed {amount}")
