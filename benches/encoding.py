"""The CPU time of predicting an hour of video, in each precision and with `data.tolerance`.

    python benches/encoding.py RUN VIDEO

RUN has a frozen backbone, and was trained with `runtime.precision = "auto"`. Each row starts from
an empty cache. It counts hashing, indexing, decoding, encoding and the sequence model, on all
threads, but not the time that it takes to load the model. The settings take turns, so that a
machine's drift hits all alike, and the figures are medians.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
from spirit.inference import Predictor
from spirit.models.weights import load_model, save_model
from spirit.storage.runs.folder import weights_of

Precision = Literal["auto", "fp32"]
TURNS = 5
SETTINGS: list[tuple[Precision, float]] = [
    ("fp32", 0),
    ("auto", 0),
    ("auto", 0.5),
    ("auto", 1),
]


def minutes_an_hour(predictor: Predictor, video: Path) -> float:
    start = time.process_time()
    scores = predictor.predict(video)
    return 60 * (time.process_time() - start) / (len(scores.seconds) / predictor.label_fps)


def first_and_again(run: Path, video: Path, precision: Precision, tolerance: float) -> list[float]:
    model = load_model(weights_of(run))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPIRIT_CACHE"] = folder
        model.card = model.card.model_copy(update={"tolerance": tolerance})
        save_model(model, weights := Path(folder, "weights.safetensors"))
        predictor = Predictor(weights, device="cpu", precision=precision)
        return [minutes_an_hour(predictor, video) for _ in range(2)]


def main(run: Path, video: Path) -> None:
    # [turn, setting, first or again]
    minutes = np.array(
        [[first_and_again(run, video, *setting) for setting in SETTINGS] for _ in range(TURNS)]
    )
    shares = np.median(minutes[:, :, 0] / minutes[:, :1, 0], axis=0)
    rows = zip(SETTINGS, np.median(minutes, axis=0), shares, strict=True)
    for (precision, tolerance), (first, again), share in rows:
        print(
            f"precision {precision}, tolerance {tolerance}: {first:.2f} CPU minutes an hour, "
            f"{share:.2f} of exact fp32, and {again:.2f} from the cache"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("video", type=Path)
    main(**vars(parser.parse_args()))
