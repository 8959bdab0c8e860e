"""A task of your own: how hard each moment of an operation is, from 1 to 4.

spirit train spirit.toml --set task=examples/own_task.py:Grade --set data.columns.grade=Grade
"""

import numpy as np
from spirit import extend


class Grade(extend.Task):
    track = "grade"
    is_exclusive = True

    def metrics(self, truth: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        distance = np.abs(scores.argmax(axis=1) - truth)
        return {"exact": np.mean(distance == 0), "within one": np.mean(distance <= 1)}
