"""The starter phase model, against enumeration, scikit-learn and operations of known make."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from spirit.data.course import Course
from spirit.evaluation.predictions.scores import best_classes
from spirit.models.sequence.hmm_ensemble import chain
from spirit.models.sequence.hmm_ensemble.discriminant import Discriminant, Fold
from spirit.models.sequence.hmm_ensemble.model import HMMEnsemble
from spirit.models.tokens import greyness

WIDTH = 32
# All of one kind of operation have this in common.
SCENE, ROOM = 6 * np.random.default_rng(1).normal(size=(2, WIDTH))
LOOKS = np.random.default_rng(0).normal(size=(4, WIDTH)) * 0.7


def operation(seed, order=(0, 1, 2, 3), noise=2.0, patient=0.7):
    """Each phase has a look, each patient an offset, and each second its noise."""
    rng = np.random.default_rng(seed)
    phases = np.repeat(order, rng.integers(20, 60, len(order)))
    features = SCENE + LOOKS[phases] + patient * rng.normal(size=WIDTH)
    return (features + noise * rng.normal(size=features.shape)).astype(np.float32), phases


def fitted(videos, classes=4):
    model = HMMEnsemble(videos[0][0].shape[1], classes, HMMEnsemble.Options())
    model.prepare(*zip(*videos, strict=True))
    return model


def offline(model, features):
    features = torch.tensor(features, dtype=torch.float32)
    return model(features[None], torch.tensor([len(features)]))[0].exp().numpy()


def live(model, features):
    rows, state = [], None
    for feature in torch.tensor(features, dtype=torch.float32):
        logits, state = model.step(feature[None], state)
        rows.append(logits[0].exp().numpy())
    return np.array(rows)


def accuracy(model, videos, scores=offline):
    return np.mean([np.mean(best_classes(scores(model, x)) == y) for x, y in videos])


@pytest.fixture(scope="module")
def model():
    return fitted([operation(k) for k in range(6)])


def test_chances_are_those_of_summing_over_every_path():
    rng, states = np.random.default_rng(0), 2 * chain.STATES
    start, moves = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    evidence, expected = rng.normal(size=(4, 1, 2)), np.zeros((4, 2))
    for path in itertools.product(range(states), repeat=4):
        phases = np.array(path) // chain.STATES
        chance = start[path[0]] * moves[path[:-1], path[1:]].prod()
        expected[range(4), phases] += chance * np.exp(evidence[range(4), 0, phases].sum())
    found = chain.chances(evidence, start, moves)[:, 0]
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True))


def test_the_chain_expects_the_order_and_lengths_that_it_counted():
    videos = [np.repeat([0, 1, 2], [10, 40, 5]), np.repeat([0, 2], [40, 5])]
    start, moves = chain.chain_of(Course.of(videos, 3))
    np.testing.assert_allclose([start.sum(), *moves.sum(axis=1)], 1)
    stays = np.linalg.inv(np.eye(chain.STATES) - moves[: chain.STATES, : chain.STATES])[0]
    exits = (stays @ moves[: chain.STATES]).reshape(3, -1).sum(axis=1)
    # The geometric mean, and in one operation of ten five times that on top.
    assert stays.sum() == pytest.approx(20 * 1.5)
    np.testing.assert_allclose(exits[1:], [0.5, 0.5], atol=0.01)


def test_no_change_of_phase_is_counted_across_unlabelled_time():
    labels = np.repeat([0, 1, -1, 3, 2], [20, 5, 100, 7, 30])
    course = Course.of([labels, np.repeat([1, 2], [50, 30])], 4)
    assert course.changes == [(0, 1, 1), (1, 2, 1), (2, 2, 2), (3, 2, 1)]
    np.testing.assert_allclose(course.lengths, [20, 50, 30, 7])


def test_the_discriminant_is_scikit_learns():
    phases = np.repeat(range(4), 50)
    features = LOOKS[phases] + np.random.default_rng(0).normal(size=(200, WIDTH))
    (fold := Fold(WIDTH, 4)).add(features, phases)
    ours = Discriminant.of([fold], 1e-9)
    ours = features @ ours.weight + ours.bias
    theirs = LinearDiscriminantAnalysis("lsqr").fit(features, phases).decision_function(features)
    ours, theirs = (scores - scores.mean(axis=1, keepdims=True) for scores in (ours, theirs))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-4)


def test_the_future_helps_and_a_late_start_does_no_harm(model):
    videos = [operation(k) for k in range(10, 18)]
    assert 0.7 < accuracy(model, videos, live) < accuracy(model, videos)
    assert accuracy(model, videos) > 0.92
    assert accuracy(model, [operation(k, (2, 3)) for k in range(10, 18)]) > 0.9


def test_confident_answers_are_right_and_mistakes_are_less_confident(model):
    scores, phases = map(
        np.concatenate,
        zip(*((offline(model, x), y) for x, y in map(operation, range(10, 30))), strict=True),
    )
    is_sure, is_right = scores.max(axis=1) >= 0.9, scores.argmax(axis=1) == phases
    assert is_right[is_sure].mean() > 0.98
    assert is_sure[~is_right].mean() < 0.5 < 0.9 < is_sure[is_right].mean()
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)


def test_time_before_and_after_the_operation_has_no_phase_and_changes_nothing(model):
    features, phases = operation(10)
    room = np.tile(ROOM, (500, 1))
    for scores in (offline, live):
        found = scores(model, np.concatenate([room, features, room]))
        assert not found[:500].any() and not found[-450:].any()
        assert (
            np.mean(best_classes(found[500:-500]) == best_classes(scores(model, features))) > 0.95
        )
        assert not scores(model, room[:1]).any()
    paused = offline(model, np.concatenate([features[:15], room, features[15:]]))
    assert paused.any(axis=1).all()
    assert np.mean(np.delete(paused, range(15, 515), 0).argmax(axis=1) == phases) > 0.85


def test_another_kind_of_operation_is_unfamiliar_and_gets_no_confidence(model):
    features, _ = operation(10)
    other = features + 0.55 * ROOM
    assert model.unfamiliarity(torch.tensor(features)) < 1.15
    assert model.unfamiliarity(torch.tensor(other).float()) > 1.4
    assert offline(model, other).max() < 0.5 and 0 < live(model, other)[20:].max() < 0.5


def test_slower_videos_give_each_second_less_weight(model):
    slow = fitted([[np.repeat(part, 8, axis=0) for part in operation(k)] for k in range(6)])
    assert model.evidence_weight / slow.evidence_weight == pytest.approx(8, rel=0.1)


def sparse(video):
    return video[0], np.where(np.arange(len(video[1])) % 10 == 5, video[1], -1)


CLEAR = {"noise": 0.3, "patient": 0}
ODD_TRAINING_SETS = {
    "one video": [operation(0, **CLEAR)],
    "sparse labels": [sparse(operation(k, **CLEAR)) for k in range(3)],
    "a phase in one video": [operation(0, **CLEAR), *[operation(1, (0, 1, 2), **CLEAR)] * 2],
    "a video of one second": [operation(0, **CLEAR), [x[:1] for x in operation(2, **CLEAR)]],
}


@pytest.mark.parametrize("scores", [offline, live])
@pytest.mark.parametrize("name", ODD_TRAINING_SETS)
def test_odd_training_sets_are_learnt_and_an_unseen_phase_is_not_predicted(name, scores):
    model = fitted(ODD_TRAINING_SETS[name], classes=5)
    features, phases = operation(9, **CLEAR)
    assert accuracy(model, [(features, phases)], scores) > 0.8
    assert not scores(model, features)[:, 4].any()
    assert np.isfinite(scores(model, 1e4 * features)).all()


def test_an_order_that_no_training_video_had_is_still_recognised():
    model = fitted([operation(k, **CLEAR) for k in range(3)])
    assert accuracy(model, [operation(9, (2, 3, 1, 0, 2), **CLEAR)]) > 0.9


def test_one_class_and_constant_features_give_finite_scores():
    features = np.ones((5, WIDTH), np.float32)
    model = fitted([(features, np.zeros(5, np.int64))], classes=1)
    assert offline(model, features).tolist() == live(model, features).tolist() == [[1]] * 5


def test_fitting_keeps_no_videos_frames_in_memory():
    video = [np.repeat(part, 10, axis=0) for part in operation(0)]
    peaks = []
    for count in (5, 40):
        tracemalloc.start()
        fitted([video] * count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 35 * video[0].nbytes / 5


@pytest.mark.parametrize("side", [32, 35])
def test_metal_counts_and_tissue_and_the_border_do_not(side):
    pixels = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    pixels[:, : side // 2, : side // 2], pixels[:, side // 2 :] = 140, torch.tensor([150, 60, 50])
    metal, border, *tissue = greyness(pixels, (2, 2)).flatten().tolist()
    assert metal > 0.99 and max(border, *tissue) < 0.02
