"""Edit and segmental F1, where labels have gaps or a background class."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from command import refused, results, sets, spirit
from spirit import metrics
from spirit.data.records import Video
from spirit.evaluation.tasks.phases.segments import follows_gap

LABELS = "--data", "d", "--format", "table"


def ids(text):
    return np.array([-1 if letter == "." else ord(letter) - ord("a") for letter in text])


def scored(truth, predicted, **options):
    return metrics.phases([ids(truth)], [ids(predicted)], **options)


def write(rows, predicted):
    Path("d").mkdir(), Path("p").mkdir()
    Path("d/labels.csv").write_text("video,start,end,phase\n" + "".join(f"v,{r}\n" for r in rows))
    lines = (f"{second}\t{name}\n" for second, name in enumerate(predicted) if name)
    Path("p/v-phase.txt").write_text("Frame\tPhase\n" + "".join(lines))


@pytest.mark.parametrize(
    ("truth", "predicted", "score"),
    [
        ("aabbc", "abccc", 1),
        ("aabbc", "ababc", 3 / 5),
        ("abc", "ddd", 0),
        ("abcd", "bcda", 1 / 2),
        # Nothing that is predicted in unlabelled time counts.
        ("aa..aa..b", "aaaaaacdb", 1),
        ("aa.aa", "aa.bb", 1 / 2),
    ],
)
def test_the_edit_score_compares_orders_of_segments(truth, predicted, score):
    assert scored(truth, predicted)["edit"] == pytest.approx(score)


@pytest.mark.parametrize(
    ("truth", "predicted", "scores"),
    [
        ("aabb", "aabb", [1, 1, 1]),
        ("aabb", "bbaa", [0, 0, 0]),
        # The second piece of a split segment is a false alarm.
        ("aaaaa", "aabaa", [2 / 4, 2 / 4, 0]),
        # Overlaps of 1/5 and of exactly 1/2.
        ("aaaaabbbb", "accccccbb", [4 / 5, 2 / 5, 2 / 5]),
        # One prediction finds one of the segments that it spans.
        ("aabaaa", "aaaaaa", [2 / 4, 2 / 4, 2 / 4]),
        ("aa.aa", "aaaaa", [1, 1, 1]),
    ],
)
def test_segmental_f1_matches_each_true_segment_once(truth, predicted, scores):
    assert list(scored(truth, predicted)["segment_f1"].values()) == pytest.approx(scores)


def test_two_missed_sutures_between_pauses_are_missed():
    write(
        ["0,10,suture", "20,30,suture", "40,50,suture", "50,60,cut"], ["suture"] * 20 + ["cut"] * 40
    )
    got = results("score", "p", *LABELS)
    assert (got["edit"], got["segment_f1"]["10"]) == pytest.approx((1 / 2, 4 / 7))


def test_a_frame_without_a_prediction_is_no_gap_in_the_labels():
    write(["0,10,a", "10,20,b"], ["a", "b", "a", None, *"a" * 6, *"b" * 10])
    assert results("score", "p", *LABELS, "--overlap")["edit"] == 1 / 2


@pytest.mark.parametrize(
    ("numbers", "gaps"),
    [
        ([*range(10), *range(11, 20), *range(25, 35)], [25]),
        ([*range(0, 100, 4), *range(120, 200, 4)], [120]),
        ([0, 1, 7, 9, 20, 21, 24, 70, 75], [70]),
    ],
)
def test_labels_on_single_frames_have_gaps_by_their_own_spacing(numbers, gaps):
    video = Video("v", Path(), numbers, phases=[0] * len(numbers))
    assert video.numbers[follows_gap(video)].tolist() == gaps


def test_a_named_background_makes_no_segments():
    rows = ["0,10,suture", "10,20,background", "20,30,suture", "30,40,background", "40,50,suture"]
    write([*rows, "50,60,cut"], ["suture"] * 20 + ["cut"] * 40)
    for naming in (["--background", "Background"], sets("data.background=background")):
        got = results("score", "p", *LABELS, *naming)
        assert (got["edit"], got["segment_f1"]["10"]) == pytest.approx((1 / 2, 4 / 6))
        assert got["accuracy"] == pytest.approx(1 / 3)
    assert "--background background" in spirit("score", "p", *LABELS).stdout
    assert "did you mean background" in refused("score", "p", *LABELS, "--background", "backgrnd")


@pytest.mark.parametrize("seed", range(5))
def test_segmental_f1_with_background_equals_a_plain_count(seed):
    def segments(row):
        groups = (list(group) for _, group in itertools.groupby(enumerate(row), lambda x: x[1]))
        return [(group[0][1], {k for k, _ in group}) for group in groups if group[0][1] != 0]

    rng = np.random.default_rng(seed)
    truth, said = np.repeat(rng.integers(0, 3, (2, 3, 12)), 4, axis=2)
    said, hits, counts = np.roll(said, 1, axis=1), [], []
    for true, predicted in zip(map(segments, truth), map(segments, said), strict=True):
        found = set()
        for phase, frames in predicted:
            overlaps = [(p == phase) * len(f & frames) / len(f | frames) for p, f in true]
            found |= {np.argmax(overlaps)} if max(overlaps) >= 0.25 else set()
        hits.append(2 * len(found)), counts.append(len(true) + len(predicted))
    got = metrics.phases(truth, said, background=0)
    assert got["segment_f1"]["25"] == pytest.approx(np.mean(np.divide(hits, counts)))
    assert got["pooled"]["segment_f1"]["25"] == pytest.approx(sum(hits) / sum(counts))


def test_a_long_gap_neither_moves_a_boundary_nor_forgives_a_wrong_phase():
    got = scored("aaaa........bbbb", "aaabbbbbbbbbaabb", relaxed=2)
    assert got["accuracy"] == 5 / 8
    assert got["by_class"][0]["end_error"] == 1
    assert got["by_class"][0]["duration_error_seconds"] == 1
