"""The figures of docs/evidence/phases.md that a report does not hold.

spirit train cholec80-timelapse --set data.root=DATA --out RUN
python benches/phases.py RUN
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import spirit
import torch
from spirit.data.labels.run_lengths import runs
from spirit.data.recordings import open_dataset
from spirit.evaluation.predictions.scores import best_classes
from spirit.models.sequence.base import SequenceModel
from spirit.models.weights import load_model
from spirit.storage.runs.folder import Run

CLIPPING = 2
COLUMNS = "accuracy", "wrong at 0.9", "all at 0.9", "duration error", "clipping's", "segments"


def offline(model: SequenceModel, features: np.ndarray) -> np.ndarray:
    return model(torch.tensor(features)[None], torch.tensor([len(features)]))[0].exp().numpy()


def live(model: SequenceModel, features: np.ndarray) -> np.ndarray:
    return model.advance(torch.tensor(features)[None], None)[0][0].exp().numpy()


def figures(scores: np.ndarray, truth: np.ndarray) -> list[float]:
    predicted, is_sure = best_classes(scores), scores.max(axis=1) >= 0.9
    errors = {k: abs(np.sum(predicted == k) / np.sum(truth == k) - 1) for k in np.unique(truth)}
    is_wrong = predicted != truth
    shares = [
        1 - is_wrong.mean(),
        is_sure[is_wrong].sum() / max(is_wrong.sum(), 1),
        is_sure.mean(),
        np.median(list(errors.values())),
        errors[CLIPPING],
    ]
    return [*(100 * share for share in shares), len(runs(predicted)[0])]


def main(sweep: Path) -> None:
    rows = defaultdict(list)
    for run, _ in Run(sweep).members:
        (name,) = run.about["split"]["lists"]["test"]
        video, model = open_dataset(run.config.data).videos[name], load_model(run.weights).sequence
        assert model and video.file
        features, truth = spirit.features(run.folder, video.file).features, video.ids("phase")
        whole, late = offline(model, features), np.argmax(truth == CLIPPING)
        rows["whole"].append(figures(whole, truth))
        rows["live"].append(figures(live(model, features), truth))
        rows["from clipping"].append(figures(offline(model, features[late:]), truth[late:]))

        agreement = [
            np.mean(best_classes(offline(model, features[start:])) == best_classes(whole)[start:])
            for start in range(1, 6)
        ]
        invented = [
            int(np.sum(best_classes(offline(model, features[truth != phase])) == phase))
            for phase in np.unique(truth)
        ]
        print(
            f"{name}: accuracy {rows['whole'][-1][0]:.1f}. Started 1 to 5 s later, at least "
            f"{min(agreement):.1%} of seconds agree. With each phase cut out in turn, so many "
            f"seconds of it are predicted: {invented}"
        )
    print(" " * 14, *(f"{column:>15}" for column in COLUMNS))
    for name, values in rows.items():
        print(f"{name:14}", *(f"{value:15.1f}" for value in np.mean(values, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    main(parser.parse_args().run)
