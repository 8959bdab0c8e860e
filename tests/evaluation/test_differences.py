import itertools

import numpy as np
import pytest
from scipy import stats
from spirit.errors import InputError
from spirit.evaluation.differences import compare, compare_rows, paired_test
from spirit.evaluation.reports.comparison import comparison_text


def scored(values, first=0):
    by_video = {str(k): {"ivt": value} for k, value in enumerate(values, first)}
    protocol = {"task": "triplets", "split": "listed", "frames": 10 * len(values)}
    return {"protocol": protocol | {"videos": list(by_video)}, "by_video": by_video}


def test_one_seed_compares_trained_models_by_an_exact_test_and_students_interval():
    differences = np.array([0.31, 0.12, -0.05, 0.2, 0.07, -0.16])
    outcome = compare([scored(0.5 + differences)], [scored([0.5] * 6)])
    flips = np.array(list(itertools.product([1, -1], repeat=6))) @ differences
    assert outcome["exact"] and outcome["claim"] == "trained models"
    assert outcome["p_value"] == pytest.approx(np.mean(np.abs(flips) >= differences.sum() - 1e-9))
    assert outcome["mean_difference"] == pytest.approx(differences.mean())
    student = stats.ttest_1samp(differences, 0).confidence_interval()
    assert outcome["interval"] == pytest.approx(student)
    assert "not the methods" in comparison_text(outcome)


def test_with_one_seed_each_fold_counts_once():
    a, b = np.random.default_rng(0).random((2, 3, 4))
    first, second = ([scored(fold, 4 * k) for k, fold in enumerate(side)] for side in (a, b))
    outcome = compare(first, second)
    assert (outcome["unit"], outcome["claim"]) == ("fold", "trained models")
    assert outcome["p_value"] == pytest.approx(stats.ttest_rel(a.mean(1), b.mean(1)).pvalue)
    together = scored(a.ravel()) | {"folds": first}
    assert compare([together], second)["p_value"] == outcome["p_value"]
    with pytest.raises(InputError, match="same videos"):
        compare(first[:1], second)


def test_only_seeds_on_both_sides_compare_methods_and_equal_seeds_add_no_certainty():
    a, b = np.random.default_rng(0).random((2, 6))
    folds = [scored(a[:2]), scored(a[2:], first=2)]
    repeated = compare(folds * 3, [scored(b)] * 2)
    assert (repeated["seeds"], repeated["claim"]) == ([3, 2], "methods")
    assert repeated["p_value"] == pytest.approx(stats.ttest_rel(a, b).pvalue)
    one_sided = compare(folds * 3, [scored(b)])
    assert one_sided["claim"] == "trained models"
    assert "the method of A with one trained model of B" in comparison_text(one_sided)


def test_seeds_on_one_video_get_welchs_test():
    rng = np.random.default_rng(1)
    a, b = rng.random((4, 1)), rng.random((3, 1))
    welch = stats.ttest_ind(a[:, 0], b[:, 0], equal_var=False)
    assert paired_test(a, b)["p_value"] == pytest.approx(welch.pvalue)
    assert paired_test(a, b)["interval"] == pytest.approx(welch.confidence_interval())


def test_several_rows_get_holms_p():
    rng = np.random.default_rng(3)
    rows = {
        name: [scored(shift + rng.random(8))]
        for name, shift in zip("abc", (0, 1, 0.1), strict=True)
    }
    tested = compare_rows(rows, "a")
    assert tested["b"]["p_adjusted"] == 2 * tested["b"]["p_value"] == 4 / 2**8
    assert tested["c"]["p_adjusted"] == tested["c"]["p_value"] > 0.05


@pytest.mark.parametrize(
    ("folds", "seeds", "videos", "luck"),
    [(3, 1, 8, (1, 1)), (1, 3, 10, (1, 1)), (3, 2, 4, (1, 1)), (1, 2, 30, (2, 0))],
)
def test_equal_methods_seldom_differ_though_each_run_has_its_luck(folds, seeds, videos, luck):
    rng, trials = np.random.default_rng(2), 400

    def runs(hardness, spread):
        return [
            scored(fold + spread * rng.normal() + rng.normal(size=videos), k * videos)
            for _ in range(seeds)
            for k, fold in enumerate(hardness)
        ]

    found = 0
    for _ in range(trials):
        hardness = rng.normal(size=(folds, videos))
        outcome = compare(*(runs(hardness, spread) for spread in luck))
        excludes_zero = np.prod(outcome["interval"]) > 0
        assert (outcome["p_value"] < 0.05) == excludes_zero
        found += excludes_zero
    assert found / trials < 0.075


def test_a_real_difference_between_methods_is_found():
    rng = np.random.default_rng(4)
    a, b = 0.3 * rng.normal(size=(2, 200, 3, 1)) + rng.normal(size=(2, 200, 3, 20))
    assert (
        np.mean([paired_test(x + 1.5, y)["p_value"] < 0.05 for x, y in zip(a, b, strict=True)])
        > 0.8
    )
