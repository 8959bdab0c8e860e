"""The report of one evaluation: a page that holds all its own pictures, and runs no script."""

from __future__ import annotations

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from spirit.data.sources.stills import StillAt
from spirit.errors import InputError, log
from spirit.evaluation.reports.cautions import ADVICE, cautions, shortcomings
from spirit.evaluation.reports.figures import render, style
from spirit.evaluation.reports.presentation import COMMON_MEANINGS, Results
from spirit.evaluation.reports.protocol import names_text, presentation_of, protocol_lines
from spirit.evaluation.reports.tables import Table
from spirit.evaluation.reports.terminal import breakdown, main_tables
from spirit.evaluation.scoring import Evaluation
from spirit.storage.files import write_text

MAX_TIMELINES = 100


def write_report(
    path: Path,
    title: str,
    evaluation: Evaluation,
    training_log: Sequence[Mapping[str, Any]] = (),
    mistakes: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Write the page. It shows no frame of a recording, unless it is given `mistakes`."""
    results, pairs, names = evaluation.results, evaluation.pairs, evaluation.class_names
    presentation, meanings = presentation_of(results), _meanings(results)
    unexplained = dict(meanings)

    def explain(table: Table) -> list[tuple[str, str]]:
        """Return the meanings of a table's titles that no table above it has given."""
        titles = [*table.header, *(row[0] for row in table.rows)]
        terms = [str(title).partition(" (")[0].strip() for title in titles]
        return [(term, unexplained.pop(term)) for term in terms if term in unexplained]

    templates = Environment(
        loader=PackageLoader("spirit.evaluation.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters.update(drawn=_drawn, embedded=_embedded, ticks=_ticks)
    with style([]):
        page = templates.get_template("report.html").render(
            title=title,
            verdict=" ".join(presentation.verdict(results)),
            cautions=cautions([results]),
            notices=results["protocol"].get("notices", ()),
            advice=ADVICE if shortcomings([results]) else None,
            names=_names(results),
            protocol=" ".join(protocol_lines(results)),
            tables=main_tables(results),
            meanings=meanings,
            explain=explain,
            overview=presentation.overview(results),
            by={kind: breakdown(results, kind) for kind in ("centre", "video", "class")},
            videos=len(pairs),
            timelines={p.video.id: presentation.timeline(p, names) for p in pairs[:MAX_TIMELINES]},
            curves=_training_curves(training_log) if training_log else None,
            mistakes=mistakes,
            versions=results.get("versions", {}),
        )
    write_text(path, page, {source for mistake in mistakes for source in mistake["sources"]})


def confident_mistakes(
    evaluation: Evaluation, count: int, still_at: StillAt
) -> list[dict[str, Any]]:
    """Return the highest scores of absent classes, one per video and class for variety.

    A recording whose frames cannot be shown safely gives none.
    """
    task, names, found = evaluation.task, evaluation.class_names, []
    for pair in evaluation.pairs:
        truth = task.flags(pair.video, evaluation.classes, task.level)
        scores = np.asarray(pair.scores)
        predicted = scores > 0.5
        if task.is_exclusive:
            predicted = np.asarray(pair.phases)[:, None] == np.arange(len(names))
        wrong = np.where(predicted & ~truth, scores, -np.inf)
        for k, row in enumerate(wrong.argmax(axis=0)):
            if np.isfinite(wrong[row, k]):
                found.append((wrong[row, k], pair.video, row, k, np.flatnonzero(truth[row])))
    mistakes: list[dict[str, Any]] = []
    refused = set()
    for score, video, row, k, true in sorted(found, key=lambda mistake: -mistake[0]):
        if len(mistakes) == count or video.id in refused:
            continue
        try:
            still = still_at(video.id, float(video.seconds[row]))
        except InputError as error:
            log.warning("The report has no pictures of %s. %s", video.id, error)
            refused.add(video.id)
            continue
        mistakes.append(
            {
                "picture": _embedded(still.pixels, "jpeg"),
                "note": still.note,
                "sources": still.sources,
                "where": f"{video.id}, frame {video.numbers[row]}",
                "predicted": f"{names[k]} ({score:.2f})",
                "truth": [names[c] for c in true.tolist()] or [f"no {task.name}"],
            }
        )
    return mistakes


def _meanings(results: Results) -> dict[str, str]:
    meanings = dict(COMMON_MEANINGS)
    for track in filter(None, [*results.get("tracks", {}).values(), results]):
        meanings |= presentation_of(track).meanings
    return meanings


def _names(results: Results) -> str:
    """Name the run and the dataset. A report is passed on, so their paths are left out."""
    short = {"run": Path(results.get("run") or "").name}
    if dataset := results.get("dataset"):
        short["dataset"] = dataset | {"root": Path(dataset["root"] or "").name}
    return names_text([results | short]).replace("\n", ". ")


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _drawn(figure: Figure) -> str:
    return _address(render(figure), "png")


def _embedded(pixels: NDArray[np.uint8], kind: str = "png") -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind, quality=90)
    return _address(buffer.getvalue(), kind)


def _ticks(minutes: tuple[float, float]) -> list[tuple[str, float]]:
    """Return round times between two, each with its place in percent of the way."""
    start, end = minutes
    times = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(start, end)
    return [(f"{t:g}", 100 * (t - start) / (end - start)) for t in times if start <= t <= end]


def _training_curves(training_log: Sequence[Mapping[str, Any]]) -> Figure:
    stages = defaultdict(list)
    for row in training_log:
        stages[row["stage"]].append(row)
    figure = Figure(figsize=(9, 2.6))
    loss, score = figure.subplots(1, 2)
    for k, (stage, rows) in enumerate(stages.items()):
        steps = [row for row in rows if "loss" in row]
        ends = [row for row in rows if row.get("val") is not None]
        loss.plot([r["epoch"] for r in steps], [r["loss"] for r in steps], f"C{k}", label=stage)
        score.plot([r["epoch"] for r in ends], [100 * r["val"] for r in ends], f"C{k}.-")
    loss.set(xlabel="Epoch", ylabel="Training loss", ylim=(0, None))
    score.set(xlabel="Epoch", ylabel="Validation score, %")
    score.set_visible(any(row.get("val") is not None for row in training_log))
    loss.legend(frameon=False)
    return figure
