import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from command import results
from hypothesis import given
from hypothesis import strategies as st
from labelled import flags
from scipy.special import expit
from sklearn import metrics as sklearn
from spirit.data.labels.classes import published
from spirit.data.records import Classes, Clock, Video
from spirit.errors import InputError
from spirit.evaluation.pairs import Pair
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.phases.metrics import phase_results
from spirit.evaluation.tasks.triplets.metrics import triplet_results
from spirit.metrics import phases, triplets

ONTOLOGY = published("cholect50").ontology
seeds = st.integers(0, 2**32)


def test_triplet_scores_match_the_reference(real_data):
    expected = json.loads((real_data / "scoring/triplet-expected.json").read_text())
    command = "score", real_data / "scoring/triplet-predictions.json", "--format", "cholect50"
    got = results(*command, "--data", real_data / "cholect50-sample")
    for key in ("ap", "hit", "ap_ivt_without_null_triplets"):
        assert got[key] == pytest.approx(expected[key], abs=1e-5)
    assert {id: video["ivt"] for id, video in got["by_video"].items()} == pytest.approx(
        expected["ap_ivt_by_video"], abs=1e-5
    )
    assert got["protocol"]["classes_counted"]["ivt"] == expected["triplet_classes_present"]
    bare = results(*command, "--data", real_data / "cholect50-sample/labels", "--no-nulls")
    assert bare["ap"]["ivt"] == pytest.approx(expected["ap_ivt_without_null_triplets"], abs=1e-5)


def test_phase_scores_match_the_reference(real_data):
    folder = real_data / "scoring"
    expected = json.loads((folder / "phase-expected.json").read_text())
    got = results(
        "score",
        folder / "phase-predictions",
        "--data",
        folder / "phase-truth",
        "--format",
        "cholec80",
    )
    for want, found in ((expected.pop("pooled"), got["pooled"]), (expected, got)):
        assert {key: found[key] for key in want} == pytest.approx(want, abs=1e-5)
    assert got["map"] is None


def test_gesture_scores_match_their_authors(real_data):
    folder = real_data / "scoring/gestures"
    expected = json.loads((folder / "expected.json").read_text())
    got = results("score", folder / "predictions", "--data", folder / "truth", "--format", "table")
    for key, want in expected.items():
        assert got[key] == pytest.approx(want, abs=1e-9)


def triplet_pairs(seed, lengths=(30, 7, 12)):
    rng = np.random.default_rng(seed)
    return [
        Pair(
            Video(f"v{k}", Path(), np.arange(n), rng.random((n, 100)) < 0.02),
            rng.random((n, 100)).round(1),
        )
        for k, n in enumerate(lengths)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_triplet_metrics_equal_scikit_learns_with_ties(seed):
    pairs = triplet_pairs(seed)
    got = triplet_results(pairs, ONTOLOGY, train_counts=[199] * 50 + [200] * 50)
    for level in ("v", "it", "ivt"):
        groups = {}
        for k, triplet in enumerate(ONTOLOGY.triplets):
            groups.setdefault(tuple(triplet["ivt".index(part)] for part in level), []).append(k)
        ap, f1 = {}, []
        for members in groups.values():
            videos = [
                (flags(p.video, "triplet")[:, members].any(1), p.scores[:, members].max(1))
                for p in pairs
            ]
            if held := [(truth, scores) for truth, scores in videos if truth.any()]:
                ap[members[0]] = np.mean([sklearn.average_precision_score(*pair) for pair in held])
                f1.append(
                    np.mean([sklearn.f1_score(truth, scores > 0.5) for truth, scores in held])
                )
        assert (got["ap"][level], got["f1"][level]) == pytest.approx(
            (np.mean([*ap.values()]), np.mean(f1))
        )
    assert got["by_frequency"]["rare"]["ap"] == pytest.approx(
        np.mean([ap[k] for k in ap if k < 50])
    )
    truth, scores = (
        np.vstack([flags(p.video, "triplet") for p in pairs]),
        np.vstack([p.scores for p in pairs]),
    )
    present, ranked = truth.any(axis=0), np.argsort(-scores, kind="stable")
    assert got["pooled_ap"]["ivt"] == pytest.approx(
        sklearn.average_precision_score(truth[:, present], scores[:, present])
    )
    hits = [row[order[:5]].any() for row, order in zip(truth, ranked, strict=True) if row.any()]
    assert got["hit"]["5"] == pytest.approx(np.mean(hits))


def test_the_starter_kit_protocol_gives_what_the_kit_gave_for_these_scores():
    rng, pairs = np.random.default_rng(0), []
    for k in range(6):
        truth = rng.random((100 + 90 * k, 85)) < 0.03 * (rng.random(85) < 0.6)
        scores = rng.random(truth.shape) * 0.7 + 0.3 * truth * rng.random(truth.shape)
        pairs.append(Pair(Video(str(k), Path(), np.arange(len(truth)), truth), scores))
    got = triplet_results(pairs, published("multibypass").ontology, nulls=False, starter_kit=True)
    assert list(got["ap"].values()) == [0.364, 0.388, 0.35, 0.285, 0.272, 0.286]
    assert list(got["f1"].values()) == [0.201, 0.202, 0.177, 0.103, 0.094, 0.09]
    assert got["hit"] == {"5": 0.452, "10": 0.515, "20": 0.637}


def phase_pair(truth, predicted, rate=1, scores=None):
    video = Video(
        "v", Path(), np.arange(len(truth)), phases=np.array(truth), clock=Clock(Fraction(rate))
    )
    return Pair(video.at_rate(rate), scores, np.array(predicted))


@given(seeds)
def test_phase_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, scores = rng.integers(0, 3, 25), rng.random((25, 4))
    got = phase_results([phase_pair(truth, said := scores.argmax(1), scores=scores)], "abcd")
    options = {"labels": np.unique(truth), "average": "macro", "zero_division": 0}
    for name in ("precision", "recall", "jaccard", "f1"):
        assert got[name] == pytest.approx(getattr(sklearn, f"{name}_score")(truth, said, **options))
    assert got["map"] == pytest.approx(
        np.mean([sklearn.average_precision_score(truth == k, scores[:, k]) for k in set(truth)])
    )


@pytest.mark.parametrize("rate", [1, 25])
@pytest.mark.parametrize(
    ("predicted", "wrong"),
    [
        ("0000000011112222", 0),  # late by the tolerance
        ("0000111111112222", 0),  # early by it
        ("0000000001112222", 1),
        ("0001111111112222", 1),
        ("0000221111112222", 2),  # near a change, but not the neighbouring phase
        ("1100001111112222", 2),  # the next phase, at the start of this one and not at its end
    ],
)
def test_relaxed_boundaries_forgive_the_neighbour_at_any_rate(predicted, wrong, rate):
    truth, said = (
        np.repeat([int(c) for c in text], rate) for text in ("0000001111112222", predicted)
    )
    assert (
        phase_results([phase_pair(truth, said, rate)], "abc", tolerance=2)["accuracy"]
        == 1 - wrong / 16
    )


def test_relaxing_gives_no_precision_to_a_phase_that_was_never_found():
    truth = [0] * 10 + [1] * 10 + [2] * 10
    never, astray = [0] * 15 + [2] * 15, [1] + [0] * 14 + [2] * 15
    for said in (never, astray):
        got = phase_results([phase_pair(truth, said)], "abc", tolerance=2)
        assert [got["by_class"][1][key] for key in ("precision", "f1", "recall")] == [0, 0, 0.4]
    got = phase_results([phase_pair(truth, never)], "abc", tolerance=2)
    assert got["precision"] == got["pooled"]["precision"] == pytest.approx(2 * (10 / 13) / 3)
    assert (got["accuracy"], got["never_predicted"]) == (24 / 30, ["b"])
    # A short phase that comes wholly within the tolerance was found.
    late = phase_results([phase_pair([0, 0, 1, 2, 2], [0, 0, 0, 1, 2])], "abc", tolerance=2)
    assert late["precision"] == 1


def test_logits_give_the_results_of_their_probabilities():
    rng = np.random.default_rng(0)
    truth = rng.random((200, 2)) < 0.4
    logits, names = rng.normal(size=truth.shape) + 2 * truth - 1, ["a,b,c", "a, d, e"]
    results, expected = (triplets([truth], [s], names) for s in (logits, expit(logits)))
    assert results["f1"]["ivt"] == pytest.approx(
        sklearn.f1_score(truth, logits > 0, average="macro")
    )
    assert results == expected


def test_the_ignore_index_of_segmentation_code_is_not_taken_for_a_phase():
    with pytest.raises(InputError, match="use -1"):
        phases([[0, 1, 255]], [[0, 1, 1]])


def test_steps_are_scored_as_phases_are():
    truth, predicted = np.repeat([0, 1, 2], 20), np.repeat([0, 1, 0, 2], [23, 10, 4, 23])
    rules, numbers = Rules.of(relaxed=5, background="c"), np.arange(60)
    video = Video("v", Path("v"), numbers, phases=np.zeros(60, int), step=truth)
    classes = Classes(phases=["all"], step=["a", "b", "c"])
    found = task_named("steps").results([Pair(video, None, predicted)], classes, rules, ())
    expected = phases([truth], [predicted], "abc", relaxed=5, background="c")
    for key in ("accuracy", "jaccard", "edit", "segment_f1", "duration_error"):
        assert found[key] == expected[key]
    assert found["accuracy"] == pytest.approx(56 / 60)
    found["protocol"]["videos"] = ["v"]
    shown = task_named("steps").presentation
    tables = [*shown.tables(found), shown.class_table(found)]
    words = [
        *shown.verdict(found),
        *shown.meanings.values(),
        *(table.text() for table in tables),
        shown.rules_words(found["protocol"]),
        shown.overview(found).caption,
        found["protocol"]["averaging"],
    ]
    assert "the right step" in words[0] and "phase" not in " ".join(words).lower()
