"""The head that `spirit init` writes for triplets and events."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from command import BACKBONE, refused, results, sets, spirit
from encoded import count_encoded
from footage import write
from sklearn.linear_model import Ridge
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.tracks import Tracks
from spirit.inference import Predictor, Stream
from spirit.loader import Ontology, open_frames
from spirit.loader._labels import LEVELS
from spirit.models.heads.base import HeadContext
from spirit.models.heads.prototypes import PrototypeHead, PrototypeOptions
from spirit.models.weights import load_model
from spirit.training.objectives import closed_form
from spirit.training.objectives.closed_form import Examples, fit_regressions

SMALL = sets(*BACKBONE[:3], "data.size=[32,32]", "model.head_options.prototypes=64")
COLOURS = {"hook": (250, 250, 250), "bipolar": (40, 60, 250)}


def fitted(codes, flags, videos=3, clip_len=1, ontology=None):
    task = task_named("triplets" if ontology else "events")
    classes = {level: list(map(str, range(rows.shape[1]))) for level, rows in flags.items()}
    context = HeadContext(classes, task.level, ontology, [(4, 1, 1)], clip_len)
    head = PrototypeHead(context, PrototypeOptions(prototypes=codes.shape[1], penalty=0.5))
    frames = torch.arange(len(codes))
    clips = (frames[:, None] - torch.arange(clip_len).flip(0)).clamp(min=0)
    fit_regressions(
        head, Examples(codes, frames * videos // len(codes), clips, flags), Tracks(task)
    )
    return head


def test_the_regression_is_ridge_on_the_labelled_frames():
    torch.manual_seed(0)
    codes, level = torch.randn(90, 8), task_named("events").level
    flags = {level: (codes[:, :2] > 0.5).float(), "phase": (codes[:, 2:4] > 0).float()}
    flags["phase"][::3] = torch.nan
    head = fitted(codes, flags)
    inputs = np.c_[(codes - codes.mean(0)) / codes.std(0, correction=0) / 8**0.5, np.ones(90)]
    for name, rows in flags.items():
        known = ~rows[:, 0].isnan()
        ridge = Ridge(0.5, fit_intercept=False).fit(inputs[known], rows[known])
        np.testing.assert_allclose(head.regressions[name](codes), ridge.predict(inputs), atol=1e-3)


@pytest.mark.parametrize("videos", [1, 3])
@pytest.mark.parametrize(("lasts", "least", "most"), [(1, 0.75, 1), (40, 0, 0.45)])
def test_earlier_frames_count_only_if_labels_last(videos, lasts, least, most):
    torch.manual_seed(0)
    flags = (torch.rand(1200 // lasts, 2) < 0.4).float().repeat_interleave(lasts, dim=0)
    codes = flags + torch.randn(1200, 2)
    head = fitted(codes, {task_named("events").level: flags}, videos, clip_len=8)
    assert least <= head.frame_weights[-1] <= most


def test_a_triplet_that_training_never_shows_is_found_by_its_parts():
    torch.manual_seed(0)
    triplets = [(0, 0, 0), (0, 0, 1), (1, 1, 0), (1, 1, 1)]
    ontology = Ontology(["hook", "clipper"], ["cut", "clip"], ["duct", "artery"], triplets)
    looks = torch.tensor([[i, 1 - i, t, 1 - t] for i, _, t in triplets]).float()
    shown = torch.arange(90) % 3
    flags = {
        level: torch.eye(len(ontology.names(level)))[ontology.class_of(level)[shown]]
        for level in LEVELS
    }
    head = fitted(looks[shown] + torch.randn(90, 4) / 10, flags, ontology=ontology)
    evidence = head.evidence({level: regress(looks) for level, regress in head.regressions.items()})
    assert evidence["ivt"].argmax(dim=0).tolist() == [0, 1, 2, 3]


@pytest.fixture
def tools():
    """Three operations in which small tools of two colours come and go, at any place."""
    rng, rows = np.random.default_rng(0), ["video,start,end,event"]
    Path("data").mkdir()
    for video in "abc":
        frames = rng.normal((150, 50, 50), 8, (48, 32, 32, 3)).astype(np.uint8)
        for start in range(0, 48, 6):
            if name := [*COLOURS, None][start // 6 % 3]:
                rows.append(f"{video},{start},{start + 6},{name}")
                for frame in frames[start : start + 6]:
                    y, x = 8 * rng.integers(4, size=2)
                    frame[y : y + 8, x : x + 8] = COLOURS[name]
        write(f"data/{video}.mp4", frames=list(frames), fps=1)
    Path("data/tools.csv").write_text("\n".join(rows))
    spirit("init", "data")


@pytest.mark.slow
def test_each_operation_is_learnt_from_the_others_with_each_frame_encoded_once(tools, monkeypatch):
    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    encoded = count_encoded(monkeypatch)
    in_turn = *SMALL, *sets("data.split=leave-one-out")
    assert "Notice" not in spirit("train", "spirit.toml", *in_turn, "--out", "run").stderr
    (folds,) = results("table", "run")["rows"].values()
    assert [fold["map"] > 0.95 for fold in folds] == [True] * 3
    assert sum(encoded) == 3 * 48

    scores = Predictor("run/fold-1").predict("data/a.mp4").values
    assert (scores > 0.5).sum(axis=0).tolist() == pytest.approx([18, 18], abs=3)
    frames, stream = open_frames("data/a.mp4", 1, (32, 32)).read(range(48)), Stream("run/fold-1")
    pushed = [stream.push(frame, k) for k, frame in enumerate(frames)]
    np.testing.assert_allclose(pushed, scores, atol=1e-3)
    spirit("export", "run/fold-1", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    for frame, expected in zip(frames[:12], scores, strict=False):
        exported, state = session.run(None, {"frame": frame, "state": state})
        np.testing.assert_allclose(exported, expected, atol=1e-3)


def test_it_is_fitted_without_room_for_tokens_and_on_a_trained_backbone(tools, monkeypatch):
    monkeypatch.setattr("spirit.inference.token_cache.can_hold", lambda _: False)
    tuned = sets("model.frozen_blocks=1", "train.epochs=1", "train.augment=none")
    assert results("train", "spirit.toml", *SMALL, *tuned, "--out", "run")["map"] > 0.95
    backbone, head = (
        load_model(Path(f"run/{name}.safetensors")) for name in ("backbone", "weights")
    )
    for key, value in backbone.backbone.state_dict().items():
        assert torch.equal(value, head.backbone.state_dict()[key])
    assert "closed form" in refused("train", "spirit.toml", *SMALL, *sets("distill.enabled=true"))


def test_a_small_tool_that_is_seldom_in_view_gets_a_prototype(monkeypatch):
    monkeypatch.setattr(closed_form, "SAMPLED_FRAMES", 12)
    rng = np.random.default_rng(0)
    Path("data").mkdir()
    for video in "abc":
        frames = rng.normal((150, 50, 50), 20, (300, 32, 32, 3)).astype(np.uint8)
        frames[100:103, 8:16, 8:16] = COLOURS["bipolar"]
        write(f"data/{video}.mp4", frames=list(frames), fps=1)
    rows = [f"{video},100,103,scissors" for video in "abc"]
    Path("data/tools.csv").write_text("\n".join(["video,start,end,event", *rows]))
    spirit("init", "data")
    spirit("train", "spirit.toml", *SMALL, *sets("model.head_options.prototypes=8"), "--out", "run")
    model = load_model(Path("run/weights.safetensors")).eval()
    with torch.no_grad():
        cosines = model.head.codebook(model.encode(torch.from_numpy(frames[[50, 101]])))
    assert (cosines[1] - cosines[0]).max() > 0.5
