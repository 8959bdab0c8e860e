"""The hidden Markov models, against enumeration, scikit-learn and videos of known make."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from spirit.models.sequence import markov_chain
from spirit.models.sequence.hmm import OfflineHMM, OnlineHMM
from spirit.models.sequence.logistic import fit_logistic

WIDTH = 16
BOTH = pytest.mark.parametrize("kind", [OnlineHMM, OfflineHMM])
LOOKS = np.random.default_rng(0).normal(size=(4, WIDTH))


def operation(seed, order=(0, 1, 2, 3), noise=3.0, patient=1.0):
    """Each phase has a look, each patient an offset, and each second its noise."""
    rng = np.random.default_rng(seed)
    phases = np.repeat(order, rng.integers(20, 40, len(order)))
    features = LOOKS[phases] + patient * rng.normal(size=WIDTH)
    return (features + noise * rng.normal(size=features.shape)).astype(np.float32), phases


def fitted(kind, videos, classes=4, **options):
    model = kind(WIDTH, classes, kind.Options(**options))
    model.prepare(*zip(*videos, strict=True))
    return model.requires_grad_(False)


def logits(model, features):
    return model(torch.tensor(features)[None], torch.tensor([len(features)]))[0]


def accuracy(model, videos):
    return np.mean([np.mean(logits(model, x).argmax(1).numpy() == y) for x, y in videos])


@pytest.fixture(scope="module")
def models():
    return {
        kind: fitted(kind, [operation(k) for k in range(4)]) for kind in (OnlineHMM, OfflineHMM)
    }


@BOTH
def test_scores_are_those_of_summing_over_every_path(kind):
    torch.manual_seed(0)
    model = kind(3, 2, kind.Options(running_mean=False, states=2)).requires_grad_(False)
    model.start, model.moves = torch.randn(4).softmax(0), torch.randn(4, 4).softmax(1)
    features = torch.randn(5, 3)
    likelihood = model.classify(features).exp().numpy()
    start, moves = model.start.numpy(), model.moves.numpy()
    expected = np.zeros((5, 2))
    for second in range(5):
        for path in itertools.product(range(4), repeat=second + 1 if kind.causal else 5):
            chance = start[path[0]] * np.prod([moves[move] for move in itertools.pairwise(path)])
            seen = np.prod([likelihood[k, state // 2] for k, state in enumerate(path)])
            expected[second, path[second] // 2] += chance * seen
    scores = logits(model, features.numpy()).softmax(1)
    np.testing.assert_allclose(scores, expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_the_classifier_is_scikit_learns():
    features, phases = operation(0)
    shares = np.random.default_rng(0).dirichlet(np.ones(len(phases))).astype(np.float32)
    theirs = LogisticRegression(C=1 / 0.2, tol=1e-8).fit(features, phases, shares)
    weight, bias = fit_logistic(*map(torch.tensor, (features, phases, shares)), 4, penalty=0.2)
    scores = (torch.tensor(features) @ weight.T + bias).softmax(1)
    np.testing.assert_allclose(scores, theirs.predict_proba(features), atol=5e-3)


@pytest.mark.parametrize("states", [1, 3])
def test_the_chain_expects_the_order_and_lengths_that_it_counted(states):
    videos = [np.repeat([0, 1, 2], [10, 40, 5]), np.repeat([0, 2], [30, 5])]
    videos[0][20:30] = -1
    start, moves = (x.double().numpy() for x in markov_chain.estimate_chain(videos, 3, states))
    np.testing.assert_allclose([start.sum(), *moves.sum(axis=1)], 1, atol=1e-6)
    assert start[0] > 0.99
    for phase, length, following in ((0, 20, [0, 0.5, 0.5]), (1, 40, [0, 0, 1])):
        rows = slice(phase * states, (phase + 1) * states)
        # The fundamental matrix of an absorbing chain: the seconds spent in each state.
        stays = np.linalg.inv(np.eye(states) - moves[rows, rows])[0]
        exits = (stays @ moves[rows]).reshape(3, states).sum(axis=1) * (np.arange(3) != phase)
        assert stays.sum() == pytest.approx(length, rel=1e-4)
        np.testing.assert_allclose(exits, following, atol=0.01)


@BOTH
def test_padding_changes_no_output_and_only_the_offline_model_sees_the_future(kind, models):
    model, features = models[kind], torch.tensor(operation(9)[0]).expand(3, -1, -1)
    whole, cut, first = model(features, torch.tensor([features.shape[1], 50, 1]))
    torch.testing.assert_close(
        cut[:50].softmax(1), logits(model, features[0, :50].numpy()).softmax(1)
    )
    torch.testing.assert_close(
        first[:1].softmax(1), logits(model, features[0, :1].numpy()).softmax(1)
    )
    assert torch.allclose(whole[:50].softmax(1), cut[:50].softmax(1), atol=1e-5) == kind.causal


@pytest.mark.parametrize("starts_from_zeros", [False, True])
def test_steps_equal_the_whole_video_and_keep_their_shapes(models, starts_from_zeros):
    model, features = models[OnlineHMM], np.tile(operation(9)[0], (10, 1))
    shapes = [(1, 1), (1, WIDTH), (1, 12)]
    state = [torch.zeros(shape) for shape in shapes] if starts_from_zeros else None
    stepped = []
    for feature in torch.tensor(features):
        output, state = model.step(feature[None], state)
        stepped.append(output[0].softmax(0))
    assert [tensor.shape for tensor in state] == shapes
    expected = logits(model, features).softmax(1)
    torch.testing.assert_close(torch.stack(stepped), expected, atol=1e-4, rtol=0)


def test_the_chain_helps_and_the_future_helps_more(models):
    videos = [operation(k) for k in range(10, 20)]
    train = [np.concatenate(part) for part in zip(*map(operation, range(4)), strict=True)]
    frames = LogisticRegression().fit(*train)
    alone = np.mean([frames.score(*video) for video in videos])
    assert alone + 0.2 < accuracy(models[OnlineHMM], videos) < accuracy(models[OfflineHMM], videos)


def test_the_running_mean_removes_what_differs_between_patients():
    videos = [operation(k, noise=1, patient=3) for k in range(14)]
    with_mean, without = (
        accuracy(fitted(OnlineHMM, videos[:4], running_mean=flag), videos[4:])
        for flag in (True, False)
    )
    assert with_mean > without + 0.15


@BOTH
@pytest.mark.parametrize(("first", "running_mean"), [(0, True), (2, False)])
def test_an_order_that_no_training_video_had_is_still_recognised(kind, first, running_mean):
    """The running mean makes any video's start look like the usual first phase."""
    videos = [operation(k, noise=0.5, patient=0) for k in range(3)]
    model = fitted(kind, videos, running_mean=running_mean)
    assert accuracy(model, [operation(9, (first, 3, 1, 0, 2), noise=0.5, patient=0)]) > 0.9


def test_slower_videos_give_each_second_less_weight(models):
    def slowed(video):
        return [np.repeat(part, 8, axis=0) for part in video]

    fast, slow = models[OfflineHMM], fitted(OfflineHMM, [slowed(operation(k)) for k in range(4)])
    assert 4 <= fast.evidence_weight / slow.evidence_weight <= 16
    videos = [operation(k) for k in range(10, 15)]
    assert accuracy(slow, map(slowed, videos)) == pytest.approx(accuracy(fast, videos), abs=0.05)


def sparse(video):
    return video[0], np.where(np.arange(len(video[1])) % 10 == 5, video[1], -1)


CLEAR = {"noise": 0.3, "patient": 0}
ODD_TRAINING_SETS = {
    "one video": [operation(0, **CLEAR)],
    "sparse labels": [sparse(operation(k, **CLEAR)) for k in range(3)],
    "a phase in one video": [operation(0, **CLEAR), *[operation(1, (0, 1, 2), **CLEAR)] * 2],
    "a video of one second": [
        *(operation(k, **CLEAR) for k in (0, 1)),
        [x[:1] for x in operation(2, **CLEAR)],
    ],
}


@BOTH
@pytest.mark.parametrize("name", ODD_TRAINING_SETS)
def test_odd_training_sets_are_learnt_and_an_unseen_phase_is_not_predicted(kind, name):
    model = fitted(kind, ODD_TRAINING_SETS[name], classes=5)
    features, phases = operation(9, **CLEAR)
    assert accuracy(model, [(features, phases)]) > 0.85
    assert 4 not in logits(model, features).argmax(1)
    assert logits(model, 1e4 * features).isfinite().all()


@BOTH
def test_one_class_and_constant_features_give_finite_scores(kind):
    features = np.ones((5, WIDTH), np.float32)
    model = fitted(kind, [(features, np.zeros(5, np.int64))], classes=1)
    assert logits(model, features).isfinite().all()
