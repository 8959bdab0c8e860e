"""Results as files: one self-contained page per evaluation, and a paper's tables and plots."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from spirit.data.records import Classes
from spirit.data.stills import StillAt
from spirit.evaluation.figures import render, style
from spirit.evaluation.pairs import Pair
from spirit.evaluation.presentation import Captioned
from spirit.evaluation.reports import figures
from spirit.evaluation.reports.cautions import advice, cautions
from spirit.evaluation.reports.comparison import Groups, gap_table, runs_table
from spirit.evaluation.reports.results import Results, names_text, presentation_of, protocol_text
from spirit.evaluation.reports.summaries import breakdown, main_tables
from spirit.evaluation.tasks import Task
from spirit.storage.files import replacing, write_text

MAX_TIMELINES = 100
TABLE_FILES = (
    "table.md",
    "table.csv",
    "table.tex",
    "gap.md",
    "gap.csv",
    "gap.tex",
    "boxes.pdf",
    "boxes.png",
    "bars.pdf",
    "bars.png",
)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(figure: Figure) -> str:
    return _embedded(render(figure), "png")


def _drawn(part: Captioned) -> dict[str, str | None]:
    picture = _picture(part.figure) if part.figure else None
    return {"title": part.title, "caption": part.caption, "picture": picture}


def confident_mistakes(
    pairs: Sequence[Pair], task: Task, classes: Classes, count: int, still_at: StillAt
) -> list[dict[str, Any]]:
    """Return the highest scores of absent classes, one per video and class for variety."""
    found, names = [], task.class_names(classes)
    for pair in pairs:
        truth, scores = task.flags(pair.video, classes, task.level), np.asarray(pair.scores)
        best = scores.argmax(axis=1)[:, None] == np.arange(len(names))
        predicted = best if task.is_exclusive else scores > 0.5
        wrong = np.where(predicted & ~truth, scores, -np.inf)
        for k, row in enumerate(wrong.argmax(axis=0)):
            if np.isfinite(wrong[row, k]):
                found.append((wrong[row, k], pair.video, row, k, np.flatnonzero(truth[row])))
    mistakes = []
    for score, video, row, k, true in sorted(found, key=lambda mistake: -mistake[0])[:count]:
        buffer, still = io.BytesIO(), still_at(video.id, float(video.seconds[row]))
        Image.fromarray(still.pixels).save(buffer, "JPEG", quality=90)
        mistakes.append(
            {
                "picture": _embedded(buffer.getvalue(), "jpeg"),
                "note": still.note,
                "sources": still.sources,
                "where": f"{video.id}, frame {video.numbers[row]}",
                "predicted": f"{names[k]} ({score:.2f})",
                "truth": [names[c] for c in true.tolist()] or [f"no {task.name}"],
            }
        )
    return mistakes


def _names(results: Results) -> str:
    """Name the run and the dataset. A report is passed on, so their paths are left out."""
    short = {"run": Path(results.get("run") or "").name}
    if dataset := results.get("dataset"):
        short["dataset"] = dataset | {"root": Path(dataset["root"] or "").name}
    return names_text([results | short]).replace("\n", ". ")


def write_report(
    path: Path,
    title: str,
    results: Results,
    pairs: Sequence[Pair],
    names: Sequence[str],
    log: Sequence[Mapping[str, Any]] = (),
    mistakes: Sequence[Mapping[str, Any]] = (),
) -> None:
    presentation = presentation_of(results)
    with style(names):
        timelines = {p.video.id: presentation.timeline(p, names) for p in pairs[:MAX_TIMELINES]}
        pictures = {
            "curves": _picture(figures.training_curves(log)) if log else None,
            "overview": _drawn(presentation.overview(results, names)),
            "timeline_key": _drawn(presentation.timeline_key(names)),
            "timelines": {id: _picture(figure) for id, figure in timelines.items()},
        }
    templates = Environment(
        loader=PackageLoader("spirit.evaluation.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        title=title,
        protocol=protocol_text(results),
        names=_names(results),
        cautions=cautions([results]),
        notices=results["protocol"].get("notices", ()),
        advice=advice([[results]]),
        versions=results.get("versions", {}),
        tables=main_tables(results),
        by={kind: breakdown(results, kind) for kind in ("centre", "video", "class")},
        videos=len(pairs),
        mistakes=mistakes,
        **pictures,
    )
    write_text(path, page, {source for mistake in mistakes for source in mistake["sources"]})


def write_tables(
    folder: Path, groups: Groups, differences: Mapping[str, Results] | None = None
) -> None:
    """Write `TABLE_FILES`. There is a gap only if runs held out a centre."""
    for name, table in (("table", runs_table(groups, differences)), ("gap", gap_table(groups))):
        texts = {"md": table.markdown(), "csv": table.csv(), "tex": table.latex()} if table else {}
        for suffix, text in texts.items():
            write_text(folder / f"{name}.{suffix}", text)
    with style([*groups, *figures.bar_names(groups)]):
        for name, draw in (("boxes", figures.class_boxes), ("bars", figures.class_bars)):
            for suffix in ("pdf", "png"):
                with replacing(folder / f"{name}.{suffix}") as partial:
                    partial.write_bytes(render(draw(groups), suffix))
