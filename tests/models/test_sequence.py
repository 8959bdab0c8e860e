import math

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.config.schema import Sequence
from spirit.models.sequence import base
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LENGTHS = torch.tensor([300, 170, 1])
MS_TCN = "ms-tcn", "ms-tcn-offline"


def build(name, width, classes):
    model = SEQUENCE_MODELS.find(name)
    return model(width, classes, model.Options())


def made(name):
    torch.manual_seed(0)
    return build(name, 12, 5).eval().requires_grad_(False), torch.randn(3, 300, 12)


@pytest.mark.parametrize("name", ["unigru", "bigru", "tcn", "transformer", *MS_TCN])
def test_padding_changes_no_output(name):
    model, features = made(name)
    together = model(features, LENGTHS)
    for k, length in enumerate(LENGTHS):
        alone = model(features[k : k + 1, :length], length[None])
        torch.testing.assert_close(together[k, :length], alone[0], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["unigru", "bigru", "tcn", "transformer", *MS_TCN])
def test_only_offline_models_see_the_future(name):
    model, features = made(name)
    before = model(features, LENGTHS)
    features[:, 100:] += 1
    assert torch.equal(model(features, LENGTHS)[0, :100], before[0, :100]) == (
        name in ("unigru", "tcn", "ms-tcn")
    )


@pytest.mark.parametrize("name", ["unigru", "tcn", "ms-tcn"])
def test_causal_models_stream(name):
    (model, features), state = made(name), None
    for k, expected in enumerate(model(features, LENGTHS).unbind(1)):
        logits, state = model.step(features[:, k], state)
        torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-4)


def test_the_bigru_equals_torchs_on_packed_sequences():
    model, features = made("bigru")
    torchs = torch.nn.GRU(12, 64, 4, batch_first=True, bidirectional=True)
    for name, parameter in torchs.named_parameters():
        kind, _, layer = name.removesuffix("_reverse").rpartition("_l")
        layers = model.back if name.endswith("reverse") else model.ahead
        parameter.data.copy_(layers[int(layer)].get_parameter(f"{kind}_l0"))
    expected, _ = pad_packed_sequence(
        torchs(pack_padded_sequence(features, LENGTHS, True))[0], True
    )
    real = torch.arange(300) < LENGTHS[:, None]
    torch.testing.assert_close(model.encode(features, LENGTHS)[real], expected[real])


@pytest.mark.parametrize("name", ["unigru", "bigru", "tcn", "transformer"])
def test_the_default_rate_is_stable_at_a_real_backbones_width(name):
    torch.manual_seed(0)
    labels = torch.arange(70) // 10
    features = (torch.randn(7, 1024)[labels] + torch.randn(4, 70, 1024)) / 2**0.5
    model, losses = build(name, 1024, 7), []
    optimiser = torch.optim.AdamW(model.parameters(), Sequence().lr, fused=True)
    for video in features:
        loss = cross_entropy(model(video[None], torch.tensor([70]))[0], labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert max(losses[1:]) < losses[0]


@pytest.mark.parametrize("name", ["unigru", "bigru", "tcn"])
def test_a_video_too_long_for_cudnn_goes_in_pieces_with_the_same_gradients(name, monkeypatch):
    kind = SEQUENCE_MODELS.find(name)
    model, features = kind(4, 3, kind.Options()).eval(), torch.randn(2, 23, 4, requires_grad=True)

    def run():
        logits = model(features, torch.tensor([23, 16]))
        return logits, torch.autograd.grad(logits[0, -1].sum() + logits[1, 0].sum(), features)

    whole, steps = run(), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.GRU):
            layer.register_forward_pre_hook(lambda _, inputs: steps.append(inputs[0].shape[1]))
    assert base.MOST_STEPS < 1 << 16
    monkeypatch.setattr(base, "MOST_STEPS", 7)
    torch.testing.assert_close(run(), whole)
    assert set(steps) == (set() if name == "tcn" else {7, 2})


def test_ms_tcns_smoothing_is_truncated_and_skips_padding():
    videos = torch.tensor([[[0.5, 0.5], [0.25, 0.75], [1e-6, 1 - 1e-6], [0.9, 0.1]]]).log()
    outputs = {"videos": videos, "real": torch.tensor([[True, True, True, False]])}
    squares = [math.log(0.5) ** 2, math.log(1.5) ** 2, 16, math.log(4 / 3) ** 2]
    smoothing = build("ms-tcn", 3, 2).losses(outputs, {})["smoothing"]
    assert smoothing.item() == pytest.approx(0.15 * sum(squares) / 4, rel=1e-4)


def test_the_offline_ms_tcn_ignores_what_all_of_a_videos_seconds_share():
    model, features = made("ms-tcn-offline")
    shifted = 3 * features + torch.randn(3, 1, 12)
    expected = model(features, LENGTHS)[0]
    torch.testing.assert_close(model(shifted, LENGTHS)[0], expected, atol=1e-4, rtol=1e-4)


def test_the_linear_model_without_shrinkage_is_scikit_learns_discriminant():
    rng = np.random.default_rng(0)
    flags = (rng.random((4000, 2)) < [0.2, 0.6]).astype(np.int8)
    features = (flags @ rng.normal(size=(2, 5)) + rng.normal(size=(4000, 5))).astype(np.float32)
    kind = SEQUENCE_MODELS.find("linear")
    model = kind(5, 2, kind.Options(shrinkage=1e-9))
    # Seconds without a label must not count.
    unlabelled = np.full((100, 2), -1, np.int8)
    model.prepare([features, features[:100] + 5], [flags, unlabelled])
    ours = model(torch.tensor(features)[None], torch.tensor([4000]))[0].sigmoid().detach()
    for k in range(2):
        theirs = LinearDiscriminantAnalysis().fit(features, flags[:, k]).predict_proba(features)
        np.testing.assert_allclose(ours[:, k], theirs[:, 1], atol=0.01)
