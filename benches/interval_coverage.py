"""How often the 95% intervals hold the true score, by simulation on real labels.

    python benches/interval_coverage.py DATA

DATA holds cholect45-labels/triplet/ and scoring/phase-truth/. A population of operations is made
from those labels and scored by simulated models, so that the true score is known. Test sets are
drawn from it. The true score is the population's, over the classes that the test set holds.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.signal import lfilter
from spirit.data.records import Video
from spirit.evaluation import intervals
from spirit.evaluation.metrics import average_precision, mean, overall
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.tables import Table
from spirit.evaluation.tasks.phases.metrics import Counts

SIZES = (3, 5, 9, 20, 40)
# Each gives another population and another model.
SEEDS = range(3)
Method = Callable[[np.ndarray], list[float] | None]


def slow_noise(rng: np.random.Generator, frames: int, classes: int) -> np.ndarray:
    """Unit noise that lasts about ten seconds, as a model's errors do."""
    white = rng.standard_normal((frames, classes))
    return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], white, axis=0)


def triplet_operation(rng: np.random.Generator, real: list[np.ndarray]) -> np.ndarray:
    """Mix two operations' triplets, and let the rarest stand in for those that none shows."""
    first, second = (real[k] for k in rng.integers(len(real), size=2))
    second = second[np.linspace(0, len(second) - 1, len(first)).astype(int)]
    truth = np.where(rng.random(first.shape[1]) < 0.7, first, second)
    videos = np.sum([labels.any(axis=0) for labels in real], axis=0)
    for rare in np.flatnonzero((videos == 1) & (rng.random(len(videos)) < 0.5)):
        truth[:, rng.choice(np.flatnonzero(videos == 0))] |= truth[:, rare]
        truth[:, rare] = False
    return truth


def triplet_ap(real: list[np.ndarray], skill: float, count: int, seed: int) -> np.ndarray:
    """Return [videos, classes] of AP, for a model that knows common classes best."""
    rng = np.random.default_rng(seed)
    frames = np.concatenate(real).sum(axis=0)
    by_class = skill * (0.4 + np.log1p(frames) / np.log1p(frames.max()))
    by_class *= rng.lognormal(0, 0.2, len(frames))
    table = np.full((count, len(frames)), np.nan)
    for row in table:
        truth = triplet_operation(rng, real)
        held = truth.any(axis=0)
        # Some operations are hard for every class, and some for one.
        margin = by_class[held] * rng.lognormal(0, 0.15) * rng.lognormal(0, 0.2, held.sum())
        scores = margin * truth[:, held] + slow_noise(rng, len(truth), held.sum())
        row[held] = average_precision(truth[:, held], scores)
    return table


def phase_tables(
    real: list[np.ndarray], skill: float, count: int, seed: int
) -> dict[str, np.ndarray]:
    """Stretch each phase of real operations, and score a model that fails on a few of them."""
    rng = np.random.default_rng(seed)
    pairs = []
    for k in rng.integers(len(real), size=count):
        lengths = np.bincount(real[k], minlength=7) * rng.lognormal(0, 0.4, 7)
        truth = np.repeat(np.arange(7), lengths.astype(int))
        margin = skill * rng.lognormal(0, 0.25) * rng.lognormal(0, 0.3, 7)
        scores = margin * (truth[:, None] == np.arange(7)) + slow_noise(rng, len(truth), 7)
        video = Video("", Path(), np.arange(len(truth)), phases=truth)
        pairs.append(Pair(video, None, scores.argmax(axis=1)))
    return Counts.of(pairs, 7).scores()


def percentile_bootstrap(per_video: np.ndarray) -> list[float]:
    count = len(per_video)
    held = ~np.isnan(per_video)
    per_video, held = per_video[:, held.any(axis=0)], held[:, held.any(axis=0)]
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 500) * 1.0
    with np.errstate(invalid="ignore"):
        classes = (draws @ np.nan_to_num(per_video)) / (draws @ held)
    return np.quantile(mean(classes, axis=1), [0.025, 0.975]).tolist()


def coverage(
    population: np.ndarray, size: int, method: Method, trials: int, every_class: bool = False
) -> tuple[float, float]:
    """Return the share of test sets whose interval holds the true score, and its median width."""
    rng = np.random.default_rng(size)
    true_by_class = mean(population, axis=0)
    hits, widths = [], []
    for _ in range(trials):
        sample = population[rng.integers(len(population), size=size)]
        true = mean(true_by_class[every_class | ~np.isnan(sample).all(axis=0)])
        if ends := method(sample):
            hits.append(ends[0] <= true <= ends[1])
            widths.append(ends[1] - ends[0])
    return float(np.mean(hits)), float(np.median(widths))


def read_triplets(data: Path) -> list[np.ndarray]:
    files = sorted((data / "cholect45-labels/triplet").glob("*.txt"))
    return [np.loadtxt(path, np.int64, delimiter=",")[:, 1:] > 0 for path in files]


def cases(data: Path, count: int) -> Iterator[tuple[str, list[np.ndarray], Method, bool]]:
    """Yield a row's name, its populations, the method, and whether unseen classes count."""

    def score(populations: list[np.ndarray]) -> str:
        return f"{100 * np.mean([overall(population) for population in populations]):.0f}"

    ours = intervals.score_interval
    triplets = read_triplets(data)
    for skill in (1.0, 2.0, 3.5):
        ap = [triplet_ap(triplets, skill, count, seed) for seed in SEEDS]
        yield f"AP_IVT {score(ap)}", ap, ours, False
        if skill == 2:
            yield f"AP_IVT {score(ap)}, percentile bootstrap", ap, percentile_bootstrap, False
            yield f"AP_IVT {score(ap)}, against all classes", ap, ours, True
    files = sorted((data / "scoring/phase-truth").glob("*.txt"))
    phases = [np.loadtxt(path, np.int64)[:, 1] for path in files]
    for skill in (1.7, 3.2):
        tables = [phase_tables(phases, skill, count, seed) for seed in SEEDS]
        accuracy, jaccard = ([table[key] for table in tables] for key in ("accuracy", "jaccard"))
        yield f"Accuracy {score(accuracy)}", accuracy, ours, False
        yield f"Jaccard {score(jaccard)}", jaccard, ours, False
    yield f"Jaccard {score(jaccard)}, percentile bootstrap", jaccard, percentile_bootstrap, False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--population", type=int, default=300)
    parser.add_argument("--trials", type=int, default=500)
    arguments = parser.parse_args()
    rows = []
    # Also the sizes that get no interval, to show why.
    with mock.patch.object(intervals, "MIN_VIDEOS", 2):
        for name, populations, method, every_class in cases(arguments.data, arguments.population):
            found = np.mean(
                [
                    [
                        coverage(population, size, method, arguments.trials, every_class)
                        for size in SIZES
                    ]
                    for population in populations
                ],
                axis=0,
            )
            rows.append([name, *(f"{100 * share:.0f} ({100 * wide:.0f})" for share, wide in found)])
    print(Table("", ["Coverage, % (width, points)", *map(str, SIZES)], rows).markdown())


if __name__ == "__main__":
    main()
