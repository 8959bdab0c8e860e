"""How often `spirit compare` finds a difference, by simulation.

    python benches/comparison_errors.py

A simulated score is the sum of how hard its video is, the luck of its training run, and noise with
a standard deviation of 1. A run's luck is shared by all the videos that it is tested on.
"""

from __future__ import annotations

import argparse
from unittest import mock

import numpy as np
from spirit.evaluation import differences
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.tables import Table

VIDEOS = 24
# Each design's number of folds and of seeds.
DESIGNS = {
    "One split, one seed": (1, 1),
    "Three folds, one seed": (3, 1),
    "One split, two seeds": (1, 2),
    "One split, three seeds": (1, 3),
    "One split, five seeds": (1, 5),
    "Three folds, three seeds": (3, 3),
}
# The standard deviation of a run's luck for A and for B, and by how much A is better.
WORLDS = {
    "No luck": (0, 0, 0),
    "Luck": (0.3, 0.3, 0),
    "Strong luck": (1, 1, 0),
    "Strong luck in A only": (1, 0, 0),
    "A is better": (0.3, 0.3, 1.5),
}


def runs(rng: np.random.Generator, skill: np.ndarray, seeds: int, luck: float) -> list[Results]:
    """Return the results of each seed and fold. `skill` is the true score [folds, videos]."""
    found = []
    for fold, true in list(enumerate(skill)) * seeds:
        scores = true + luck * rng.normal() + rng.normal(size=len(true))
        by_video = {f"{fold}-{k}": {"ivt": score} for k, score in enumerate(scores)}
        protocol = {"task": "triplets", "split": "", "frames": 1, "videos": list(by_video)}
        found.append({"protocol": protocol, "by_video": by_video})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rng, rows = parser.parse_args().trials, np.random.default_rng(0), []
    for design, (folds, seeds) in DESIGNS.items():
        shares = []
        for luck_a, luck_b, lead in WORLDS.values():
            found = 0
            for _ in range(trials):
                hardness = rng.normal(size=(folds, VIDEOS // folds))
                a, b = runs(rng, hardness + lead, seeds, luck_a), runs(rng, hardness, seeds, luck_b)
                outcome = differences.compare(a, b)
                found += outcome["p_value"] < 0.05
            shares.append(f"{100 * found / trials:.1f}")
        rows.append([design, outcome["claim"], *shares])
    print(Table("", ["p < 0.05, %", "Compares", *WORLDS], rows).markdown())


if __name__ == "__main__":
    # Fewer draws are enough to tell whether p is under 0.05.
    with mock.patch.object(differences, "PERMUTATIONS", 999):
        main()
