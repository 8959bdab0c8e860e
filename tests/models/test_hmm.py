"""The hidden Markov model, against enumeration, scikit-learn and operations of known make."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from spirit.data.labels.course import Course
from spirit.evaluation.predictions.scores import best_classes
from spirit.models.sequence.hmm import chain
from spirit.models.sequence.hmm.emissions import Discriminant
from spirit.models.sequence.hmm.model import HMM, OnlineHMM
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


def fitted(videos, classes=4, kind=HMM, reads_pictures=True, **options):
    model = kind(videos[0][0].shape[1], classes, kind.Options(**options))
    model.reads_pictures = reads_pictures
    model.prepare(*zip(*videos, strict=True))
    return model


def offline(model, features):
    features = torch.tensor(features, dtype=torch.float32)
    return model(features[None], torch.tensor([len(features)]))[0].exp().numpy()


def live(model, features):
    logits, _ = model.advance(torch.tensor(features, dtype=torch.float32)[None], None)
    return logits[0].exp().numpy()


def accuracy(model, videos, scores=offline):
    return np.mean([np.mean(best_classes(scores(model, x)) == y) for x, y in videos])


@pytest.fixture(scope="module")
def model():
    return fitted([operation(k) for k in range(6)])


def test_posteriors_are_those_of_summing_over_every_path():
    rng = np.random.default_rng(0)
    start, moves = rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(4), 4)
    emissions, expected = rng.normal(size=(5, 4)), np.zeros((5, 4))
    for path in itertools.product(range(4), repeat=5):
        prior = start[path[0]] * moves[path[:-1], path[1:]].prod()
        expected[range(5), path] += prior * np.exp(emissions[range(5), path].sum())
    found = chain.forward_backward(*map(torch.tensor, (emissions, start, moves)))
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("states", [1, 3])
def test_the_chain_expects_the_order_and_lengths_that_it_counted(states):
    videos = [np.repeat([0, 1, 2, 3], [10, 2, 40, 5]), np.repeat([0, 1, 2, 3], [30, 2, 20, 5])]
    start, moves = chain.estimate_chain(Course.of(videos, 4), states)
    np.testing.assert_allclose([start.sum(), *moves.sum(axis=1)], 1)
    # Two changes were counted from each phase, and 0.3 of one is added for a skip.
    for phase, length, following in ((0, 20, [0, 2, 0.3, 0]), (1, 2, [0, 0, 2, 0.3])):
        rows = slice(phase * states, (phase + 1) * states)
        # The fundamental matrix of an absorbing chain: the samples spent in each state.
        entry = np.eye(states)[max(states - length, 0)]
        stays = entry @ np.linalg.inv(np.eye(states) - moves[rows, rows])
        exits = (stays @ moves[rows]).reshape(4, -1).sum(axis=1) * (np.arange(4) != phase)
        assert stays.sum() == pytest.approx(length, rel=0.12 if length < states else 1e-6)
        np.testing.assert_allclose(exits, np.divide(following, 2.3), atol=1e-4)


def test_no_change_of_phase_is_counted_across_unlabelled_time():
    labels = np.repeat([0, 1, -1, 3, 2], [20, 5, 100, 7, 30])
    course = Course.of([labels, np.repeat([1, 2], [50, 30])], 4)
    assert course.changes == [(0, 1, 1), (1, 2, 1), (2, 2, 2), (3, 2, 1)]
    np.testing.assert_allclose(course.lengths, [20, 50, 30, 7])


def test_the_discriminants_direction_is_scikit_learns():
    rng, phases = np.random.default_rng(0), np.tile([0, 1], 200)
    features = LOOKS[phases] + rng.normal(size=(400, WIDTH)) @ rng.normal(size=(WIDTH, WIDTH))
    discriminant = Discriminant(WIDTH, 2, states=1)
    discriminant.add(features, phases)
    weight, _ = discriminant.solve(shrinkage=1e-12)
    ours = weight[:, 1] - weight[:, 0]
    (theirs,) = LinearDiscriminantAnalysis("lsqr").fit(features, phases).coef_
    np.testing.assert_allclose(*(w / np.linalg.norm(w) for w in (ours, theirs)), atol=1e-5)


def test_steps_give_what_the_online_model_gives_for_a_whole_video(model):
    online = fitted([operation(k) for k in range(6)], kind=OnlineHMM)
    features = np.concatenate([np.tile(ROOM, (5, 1)), operation(9)[0]]).astype(np.float32)
    rows, state = [], None
    for feature in torch.tensor(features):
        logits, state = model.step(feature[None], state)
        rows.append(logits[0].exp())
    np.testing.assert_allclose(rows, offline(online, features), atol=1e-4)


def test_a_step_that_did_not_take_place_is_not_predicted(model):
    def found(order):
        videos = (operation(seed, order)[0] for seed in range(10, 30))
        return sum(2 in best_classes(offline(model, features)) for features in videos)

    assert found((0, 1, 2, 3)) == 20 and found((0, 1, 3)) <= 1


def test_a_step_with_two_looks_is_told_from_a_phase_that_looks_like_their_mean():
    difference = np.random.default_rng(2).normal(size=WIDTH)

    def video(seed, has_step=True):
        signs = [1, -1, 1, -1] if seed % 2 else [-1, 1, -1, 1]
        step = [(2, LOOKS[1] + sign * difference, 16) for sign in signs]
        parts = [(0, LOOKS[0], 64), (1, LOOKS[1], 128), *step * has_step, (3, LOOKS[3], 96)]
        phases, looks, lengths = zip(*parts, strict=True)
        features = SCENE + np.repeat(looks, lengths, axis=0)
        noise = np.random.default_rng(seed).normal(size=features.shape)
        return features + noise, np.repeat(phases, lengths)

    model = fitted([video(seed) for seed in range(4)])
    assert accuracy(model, [video(seed) for seed in range(10, 15)]) > 0.97
    for seed in range(10, 15):
        assert 2 not in best_classes(offline(model, video(seed, has_step=False)[0]))


@pytest.mark.parametrize("reads_pictures", [True, False])
@pytest.mark.parametrize("skipped", range(4))
def test_a_skipped_step_does_not_shift_the_others_where_patients_look_alike(
    skipped, reads_pictures
):
    clear = {"noise": 0.1, "patient": 0}
    model = fitted([operation(k, **clear) for k in range(3)], reads_pictures=reads_pictures)
    order = [phase for phase in range(4) if phase != skipped]
    assert accuracy(model, [operation(k, order, **clear) for k in range(10, 14)]) > 0.99


def test_a_phase_that_is_never_more_likely_than_not_does_not_win():
    posteriors = torch.tensor([[0.9, 0.1, 0], [0.35, 0.4, 0.25], [0.25, 0.4, 0.35], [0, 0.1, 0.9]])
    found = chain.without_unproven_phases(posteriors)
    assert found.argmax(dim=1).tolist() == [0, 0, 2, 2] and found[1:3, 1].min() > 0.3
    np.testing.assert_allclose(found[[0, 3]], posteriors[[0, 3]])
    np.testing.assert_allclose(found.sum(dim=1), 1, atol=1e-6)
    # Of two phases that share a stretch, the likelier one stays.
    shared = torch.tensor([[1, 0, 0], [0.05, 0.49, 0.46], [0.05, 0.47, 0.48]])
    assert chain.without_unproven_phases(shared).argmax(dim=1).tolist() == [0, 1, 1]


def test_clear_pictures_give_exact_boundaries_and_brief_returns_to_a_phase():
    def video(order, lengths):
        phases = np.repeat(order, lengths)
        noise = np.random.default_rng(len(phases)).normal(size=(len(phases), WIDTH))
        return SCENE + LOOKS[phases] + 0.1 * noise, phases

    model = fitted([video(range(4), 120 + k) for k in range(3)])
    assert accuracy(model, [video([0, 1, 2, 1, 2, 3], [300, 120, 142, 12, 211, 14])]) == 1


def test_a_start_a_few_seconds_later_changes_hardly_a_second(model):
    videos = [operation(seed)[0] for seed in range(10, 20)]
    same = [
        best_classes(offline(model, x))[3:] == best_classes(offline(model, x[3:])) for x in videos
    ]
    assert np.concatenate(same).mean() > 0.99


def test_the_units_of_each_feature_do_not_matter():
    units, videos = 2 ** np.linspace(-1, 1, WIDTH) * 1000, [operation(k) for k in range(4)]
    plain, scaled = (
        offline(fitted([(x * u, y) for x, y in videos[:3]], reads_pictures=False), videos[3][0] * u)
        for u in (1, units)
    )
    np.testing.assert_allclose(plain, scaled, atol=1e-3)


@pytest.mark.parametrize("width", [1, 8])
def test_phases_that_lie_on_one_line_are_told_apart(width):
    def video(seed):
        rng = np.random.default_rng(seed)
        phases = np.repeat(range(5), rng.integers(20, 40, 5))
        return phases[:, None] + 0.3 * rng.normal(size=(len(phases), width)), phases

    model = fitted([video(k) for k in range(4)], classes=5, reads_pictures=False)
    assert accuracy(model, [video(k) for k in range(4, 8)]) > 0.9


def test_brief_actions_in_free_order_are_followed():
    def video(seed):
        order = np.random.default_rng(seed).integers(1, 4, 12)
        phases = np.repeat(np.stack([order, 0 * order], axis=1).ravel(), [6, 2] * 12)
        return LOOKS[phases] + np.random.default_rng(seed).normal(size=(96, WIDTH)), phases

    model = fitted([video(k) for k in range(5)], reads_pictures=False)
    assert accuracy(model, [video(k) for k in range(5, 9)]) > 0.93


def test_videos_that_each_show_other_phases_are_learnt():
    videos = [operation(k, [k % 4], noise=1, patient=0.2) for k in range(20)]
    assert accuracy(fitted(videos[:12], reads_pictures=False), videos[12:]) > 0.9


def test_given_features_are_never_left_without_a_phase():
    model = fitted([operation(k) for k in range(3)], reads_pictures=False)
    np.testing.assert_allclose(offline(model, np.tile(ROOM, (50, 1))).sum(axis=1), 1, atol=1e-5)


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
