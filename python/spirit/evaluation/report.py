"""Results as files: one self-contained page per evaluation, and a paper's tables and plots."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from spirit.evaluation import figures
from spirit.evaluation.cautions import cautions
from spirit.evaluation.comparison import Groups, runs_table
from spirit.evaluation.fonts import drawable
from spirit.evaluation.pairs import Pair
from spirit.evaluation.results import Results, protocol_text, task_of
from spirit.evaluation.summaries import breakdown, main_tables
from spirit.files import replacing, write_text

MAX_TIMELINES = 100
# Gives the frame of a video, by its id, at a second.
FrameAt = Callable[[str, int], NDArray[np.uint8]]


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(figure: Figure) -> str:
    return _embedded(figures.render(figure), "png")


def confident_mistakes(
    pairs: Sequence[Pair], names: Sequence[str], count: int, frame_at: FrameAt
) -> list[dict[str, Any]]:
    """Return the highest scores of absent classes, one per video and class for variety."""
    found = []
    for pair in pairs:
        truth = np.asarray(pair.video.triplets)
        if pair.phases is not None:
            truth = np.asarray(pair.video.phases)[:, None] == np.arange(len(names))
        wrong = np.where(truth, -np.inf, np.asarray(pair.scores))
        for k, row in enumerate(wrong.argmax(axis=0)):
            if (
                wrong[row, k] > 0.5
                if pair.phases is None
                else pair.phases[row] == k and not truth[row, k]
            ):
                found.append((wrong[row, k], pair.video, row, k, np.flatnonzero(truth[row])))
    mistakes = []
    for score, video, row, k, true in sorted(found, key=lambda mistake: -mistake[0])[:count]:
        buffer = io.BytesIO()
        Image.fromarray(frame_at(video.id, int(video.seconds[row]))).save(
            buffer, "JPEG", quality=90
        )
        mistakes.append(
            {
                "picture": _embedded(buffer.getvalue(), "jpeg"),
                "where": f"{video.id}, frame {video.numbers[row]}",
                "predicted": f"{names[k]} ({score:.2f})",
                "truth": [names[c] for c in true.tolist()] or ["no triplet"],
            }
        )
    return mistakes


def write_report(
    path: Path,
    title: str,
    results: Results,
    pairs: Sequence[Pair],
    names: Sequence[str],
    log: Sequence[Mapping[str, Any]] = (),
    mistakes: Sequence[Mapping[str, Any]] = (),
) -> None:
    triplets = task_of(results) == "triplets"
    timeline = figures.triplet_timeline if triplets else figures.phase_ribbons
    names = drawable(names)
    with figures.style(names):
        overview = (
            figures.ap_against_frequency(results)
            if triplets
            else figures.confusion_matrix(results, names)
        )
        pictures = {
            "curves": _picture(figures.training_curves(log)) if log else None,
            "overview": _picture(overview),
            "legend": None if triplets else _picture(figures.phase_legend(names)),
            "timelines": {p.video.id: _picture(timeline(p, names)) for p in pairs[:MAX_TIMELINES]},
        }
    templates = Environment(
        loader=PackageLoader("spirit.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html").render(
        title=title,
        triplets=triplets,
        protocol=protocol_text(results),
        cautions=cautions([results]),
        versions=results.get("versions", {}),
        tables=main_tables(results),
        by={kind: breakdown(results, kind) for kind in ("centre", "video", "class")},
        videos=len(pairs),
        mistakes=mistakes,
        **pictures,
    )
    write_text(path, page)


def write_tables(folder: Path, groups: Groups) -> None:
    table = runs_table(groups)
    for suffix, text in (("md", table.markdown()), ("csv", table.csv()), ("tex", table.latex())):
        write_text(folder / f"table.{suffix}", text)
    groups = dict(zip(drawable(list(groups), "row"), groups.values(), strict=True))
    with figures.style([*groups, *figures.bar_names(groups)]):
        for name, draw in (("boxes", figures.class_boxes), ("bars", figures.class_bars)):
            for suffix in ("pdf", "png"):
                with replacing(folder / f"{name}.{suffix}") as partial:
                    partial.write_bytes(figures.render(draw(groups), suffix))
