import itertools

import numpy as np
import pytest
from scipy import stats
from spirit.errors import InputError
from spirit.evaluation.reports.differences import compare, paired_test, standard_error


def scored(values, first=0):
    by_video = {str(k): {"ivt": value} for k, value in enumerate(values, first)}
    protocol = {"task": "triplets", "split": "listed", "frames": 10 * len(values)}
    return {"protocol": protocol | {"videos": list(by_video)}, "by_video": by_video}


def test_one_seed_gets_an_exact_permutation_test_and_students_interval():
    differences = np.array([0.31, 0.12, -0.05, 0.2, 0.07, -0.16])
    outcome = compare([scored(0.5 + differences)], [scored([0.5] * 6)])
    flips = np.array(list(itertools.product([1, -1], repeat=6))) @ differences
    assert outcome["exact"]
    assert outcome["p_value"] == pytest.approx(np.mean(np.abs(flips) >= differences.sum() - 1e-9))
    assert outcome["mean_difference"] == pytest.approx(differences.mean())
    student = stats.ttest_1samp(differences, 0).confidence_interval()
    assert outcome["interval"] == pytest.approx(student)


def test_folds_count_as_their_videos_and_a_repeated_seed_adds_no_certainty():
    a, b = np.random.default_rng(0).random((2, 6))
    whole = compare([scored(a)], [scored(b)])
    folds = [scored(a[:2]), scored(a[2:], first=2)]
    assert compare(folds, [scored(b)])["p_value"] == whole["p_value"]
    repeated = compare(folds * 3, [scored(b)] * 2)
    assert repeated["seeds"] == [3, 2]
    assert repeated["interval"] == pytest.approx(whole["interval"])
    assert repeated["p_value"] == pytest.approx(stats.ttest_rel(a, b).pvalue)
    with pytest.raises(InputError, match="same videos"):
        compare(folds[:1], [scored(b)])


def test_seeds_on_one_video_get_welchs_test():
    rng = np.random.default_rng(1)
    a, b = rng.random((4, 1)), rng.random((3, 1))
    welch = stats.ttest_ind(a[:, 0], b[:, 0], equal_var=False)
    assert paired_test(a, b)["p_value"] == pytest.approx(welch.pvalue)
    assert paired_test(a, b)["interval"] == pytest.approx(welch.confidence_interval())


@pytest.mark.parametrize("luck", [0, 0.3, 2])
def test_the_interval_holds_though_a_seed_is_lucky_on_every_video(luck):
    rng, held = np.random.default_rng(2), []
    for _ in range(1000):
        a, b = (
            rng.normal(size=8) + luck * rng.normal(size=(3, 1)) + rng.normal(size=(3, 8))
            for _ in "ab"
        )
        error, freedom = standard_error(a, b)
        held.append(abs(a.mean() - b.mean()) <= stats.t.ppf(0.975, freedom) * error)
    assert 0.92 < np.mean(held) < 0.985
