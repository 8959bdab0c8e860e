"""`spirit agreement`: compare the raters of a dataset. No torch, unless videos are copied."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from spirit.config.settings import parse_overrides
from spirit.errors import InputError, log
from spirit.storage.files import write_text
from spirit.storage.outputs import writing_folder
from spirit.study.agreement.ratings import read_ratings
from spirit.study.agreement.report import as_page, as_text
from spirit.study.agreement.statistics import Results, agreement_results
from spirit.study.sources import settings_for


def agreement(
    source: Path,
    *,
    task: str | None = None,
    out: Path | None = None,
    settle: Path | None = None,
    show_out_of_body: bool = False,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    echo: Callable[[str], object] | None = None,
) -> Results:
    """Compare the people who labelled the same videos, and return the results.

    Args:
        source: A dataset, its config or a label file.
        task: What to compare. By default it is the phases, if two raters labelled them.
        out: A folder for a page with the tables and each rater's timelines.
        settle: A folder for a review page, on which somebody settles the differences.
        show_out_of_body: Do not hide out-of-body frames in that page's videos.
        overrides: Settings for reading the labels, and `data.drop`, each as KEY=VALUE.
        overwrite: Replace files in `out` that this command did not write, or that were changed.
        echo: Is given the results as text, before any video is copied.
    """
    if "data.format_options.annotator" in parse_overrides(overrides):
        raise InputError(
            "--set: `spirit agreement` compares all raters, so leave out "
            "data.format_options.annotator. To leave out files, use data.format_options.ignore"
        )
    if show_out_of_body and not settle:
        raise InputError("--show-out-of-body is for the videos of --settle, so leave it out")
    data = settings_for(source, "table", overrides, "agreement")
    ratings = read_ratings(data, task)
    results = agreement_results(ratings)
    if echo:
        echo(as_text(ratings, results))
    if out:
        # Each task has files of its own, so that one folder can hold them all.
        word = re.sub(r"\W", "-", ratings.task.name)
        stem = "agreement" if ratings.task.track == "phase" else f"agreement-{word}"
        page, numbers = f"{stem}.html", f"{stem}.json"
        with writing_folder("agreement", out, [page, numbers], overwrite, [source]):
            write_text(out / page, as_page(ratings, results), ratings.files)
            write_text(out / numbers, json.dumps(results, indent=1) + "\n", ratings.files)
        log.info("The tables and timelines are in %s", out / page)
    if settle:
        # Copying videos imports much that comparing does not need.
        from spirit.study.agreement.settling import write_settling_page

        write_settling_page(ratings, settle, data, show_out_of_body)
    elif not all(difference["settled"] for difference in results["differences"]):
        log.info("To settle the differences in a browser, add --settle FOLDER")
    return results
