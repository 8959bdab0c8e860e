import runpy

import numpy as np
import pytest
from command import REPOSITORY
from scipy import special, stats
from spirit.evaluation.intervals import score_interval


@pytest.fixture(scope="module")
def simulation():
    return runpy.run_path(str(REPOSITORY / "benches/interval_coverage.py"))


def long_tailed(videos, seed=0):
    """Rare classes are in few videos, and score low."""
    rng, share = np.random.default_rng(seed), np.geomspace(1, 0.05, 60)
    scores = rng.beta(1 + 3 * share, 6 - 4 * share, (videos, 60)) ** rng.lognormal(
        0, 0.3, (videos, 1)
    )
    return np.where(rng.random(scores.shape) < share, scores, np.nan)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_the_interval_is_the_jackknifes_on_the_logit_scale():
    def score(table):
        return np.nanmean(np.nanmean(table, axis=0))

    table = long_tailed(7)
    middle = score(table)
    pseudo_values = [7 * middle - 6 * score(np.delete(table, k, axis=0)) for k in range(7)]
    error = stats.sem(pseudo_values) / (middle * (1 - middle))
    expected = special.expit(stats.t.interval(0.95, 6, special.logit(middle), error))
    assert score_interval(table) == pytest.approx(expected)
    assert expected[0] < middle < expected[1]


def test_too_few_videos_get_no_interval():
    assert score_interval(long_tailed(4)) is None
    assert score_interval(np.vstack([long_tailed(4), np.full((3, 60), np.nan)])) is None
    assert score_interval(np.ones((9, 1))) is None


@pytest.mark.parametrize("videos", [5, 20])
def test_the_interval_covers_on_generated_long_tails(simulation, videos):
    share, _ = simulation["coverage"](long_tailed(2000), videos, score_interval, 400)
    assert share > 0.92


def test_the_interval_covers_on_real_long_tails_where_a_bootstrap_does_not(simulation, real_data):
    population = simulation["triplet_ap"](simulation["read_triplets"](real_data), 2, 150, seed=1)
    ours, _ = simulation["coverage"](population, 6, score_interval, 400)
    bootstrap, _ = simulation["coverage"](population, 6, simulation["percentile_bootstrap"], 400)
    assert bootstrap < 0.92 < ours < 0.995
