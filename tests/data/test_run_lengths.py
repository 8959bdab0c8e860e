from itertools import groupby

import numpy as np
from spirit.data.labels.run_lengths import runs


def test_runs_are_those_of_itertools():
    random = np.random.default_rng(0)
    for length in range(30):
        values, breaks = random.integers(-1, 2, length), random.random(length) < 0.2
        groups = groupby(zip(values, np.cumsum(breaks), strict=True))
        wanted = [(value, len(list(members))) for (value, _), members in groups]
        starts, stops = runs(values, breaks)
        assert list(zip(values[starts], stops - starts, strict=True)) == wanted
