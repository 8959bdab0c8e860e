"""Where the class queries of the likeliest triplets look, over a clip's frames (Fig. 8)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from spirit.data.labels.clock import samples_at
from spirit.data.sources.joined import Source
from spirit.errors import InputError
from spirit.evaluation.reports.figures import font_families
from spirit.inference.inputs import folder_rate, open_input
from spirit.loader._clips import clip_positions
from spirit.models.heads.spirit.head import SpiritHead
from spirit.models.recogniser import Recogniser
from spirit.models.weights import load_model
from spirit.storage.files import replacing
from spirit.study.hiding.frames import GREY, HIDDEN, LEAST_SIDE, Hiding

TRIPLETS_SHOWN = 2
COMPONENTS = {"i": "instrument", "v": "verb", "t": "target"}


def model_for_maps(weights: Path) -> Recogniser:
    model = load_model(weights)
    if not model.head.has_class_queries:
        raise InputError(
            f"{weights}: --attention draws the class queries of a SPIRIT head, and this model has "
            "none; leave the option out"
        )
    return model


@torch.no_grad()
def draw_attention(
    model: Recogniser,
    source: Source,
    number: int,
    folder_fps: float | None,
    path: Path,
    show_out_of_body: bool = False,
) -> None:
    """Draw the clip that ends at frame `number`, with a row for each query."""
    head, card = model.head, model.card
    ontology = card.classes.ontology
    assert isinstance(head, SpiritHead)
    folder_fps = folder_rate(source, card, folder_fps)
    frames, seconds, numbers = open_input(source, card, folder_fps)
    if number not in numbers or not ontology:
        raise InputError(f"{source}: has no frame {number}; its last is {numbers[-1]}")
    (positions,) = clip_positions(
        frames.numbers, samples_at(seconds[numbers == number], card.fps), card.offsets
    )
    pixels, samples = frames.read(positions), frames.numbers[positions]
    tokens, index = model.encode(torch.from_numpy(pixels)), torch.arange(len(pixels))[None]
    scores = {level: logits[0].sigmoid() for level, logits in head(tokens, index).items()}
    maps = head.attention_maps(tokens, index)
    best = scores["ivt"].argsort(descending=True)
    shown = [ontology.triplets[k] for k in best[:TRIPLETS_SHOWN]]
    queries = list(dict.fromkeys(pair for ids in shown for pair in zip("ivt", ids, strict=True)))

    judged = frames
    if min(frames.size) < LEAST_SIDE and frames.kind != "store":
        larger = card.model_copy(update={"size": (LEAST_SIDE, LEAST_SIDE)})
        judged, _, _ = open_input(source, larger, folder_fps)
    hiding = Hiding(judged, card.fps, show_out_of_body)
    hidden = np.array([hiding.hides(sample) for sample in samples.tolist()])
    pixels = np.where(hidden[:, None, None, None], np.uint8(GREY), pixels)

    figure = Figure(figsize=(1.6 * len(pixels) + 2, 1.6 * len(queries) + 2), layout="constrained")
    grid = figure.subplots(len(queries) + 1, len(pixels), squeeze=False)
    names = {level: ontology.names(level) for level in ("ivt", *COMPONENTS)}
    lettering: Any = {"parse_math": False, "family": font_families(names["ivt"])}
    title = "\n".join(f"{names['ivt'][k]}: {scores['ivt'][k]:.2f}" for k in best[:TRIPLETS_SHOWN])
    figure.suptitle(title, fontsize=10, **lettering)
    if hiding.warning or hidden.any():
        figure.supxlabel(hiding.warning or f"{HIDDEN} (the grey frames)", fontsize=9)
    for (row, slot), axes in np.ndenumerate(grid):
        axes.imshow(pixels[slot], extent=(0, 1, 0, 1))
        axes.set(xticks=[], yticks=[])
        if row == 0:
            back = (samples[slot] - samples[-1]) / card.fps
            axes.set_title(f"{back:g} s" if back else f"frame {number}", fontsize=9)
            continue
        level, id = queries[row - 1]
        # One colour scale per query, so that frames can be compared.
        weights = maps[level][0, id].unflatten(1, model.tokeniser.shapes[-1][1:]).numpy()
        style = {"cmap": "inferno", "alpha": 0.6, "interpolation": "bicubic"}
        axes.imshow(weights[slot], extent=(0, 1, 0, 1), vmin=0, vmax=weights.max(), **style)
        if slot == 0:
            label = f"{COMPONENTS[level]}\n{names[level][id]}\n{scores[level][id]:.2f}"
            axes.set_ylabel(label, rotation=0, ha="right", va="center", **lettering)
    with replacing(path, frames.paths) as partial:
        figure.savefig(partial, dpi=110)
