"""The head `spirit-plus`: the paper's head, trained as usual, and prototypes beside it."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from command import TINY, sets, spirit
from encoded import count_encoded
from footage import write_folder
from rehearsal import build_model, configure
from spirit.config.experiments import load_config
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.heads import prototypes
from spirit.models.heads.spirit import plus
from spirit.models.weights import load_model
from spirit.training.objectives import closed_form

SPLIT = ("data.train=[C1V1,C2V1]", "data.val=[C2V2]", "data.test=[C1V3]")


@pytest.fixture(autouse=True)
def few_prototypes(monkeypatch):
    class Few(prototypes.PrototypeOptions):
        prototypes: int = 32

    monkeypatch.setattr(plus, "PrototypeOptions", Few)


def train(root, *settings):
    settings = sets(*TINY, *SPLIT, f"data.root={root}", *settings)
    spirit("train", "allcenters-plus", "--out", "run", *settings)
    return load_model(Path("run/weights.safetensors")).eval()


def test_sparse_codes_keep_the_better_matches_and_have_length_one():
    matches = np.random.default_rng(0).random((50, 40), np.float32)
    codebook = prototypes.SparseCodebook(4, 40)
    codebook.fit_codes(torch.from_numpy(matches))
    better = ((matches - matches.mean(axis=0)) / matches.std(axis=0)).clip(min=0)
    expected = better / np.linalg.norm(better, axis=1, keepdims=True)
    np.testing.assert_allclose(codebook.codes(torch.from_numpy(matches)), expected, atol=1e-4)


@torch.no_grad()
def test_the_attention_branch_is_the_papers_model():
    paper, ours = (
        build_model(configure(n, *TINY)).eval() for n in ("allcenters", "allcenters-plus")
    )
    ours.load_state_dict(paper.state_dict(), strict=False)
    ours.head.attention_share.fill_(1)
    pixels = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8)
    index = torch.arange(6).view(2, 3)
    expected, outputs = (model.run_head(model.encode(pixels), index) for model in (paper, ours))
    ontology = paper.card.classes.ontology
    product = expected["ivt"].sigmoid()
    for level in ("i", "v", "t", "iv", "it"):
        torch.testing.assert_close(outputs[level], plus.MIDPOINT + plus.WIDTH * expected[level])
        product = product * expected[level].sigmoid()[:, ontology.class_of(level).tolist()]
    torch.testing.assert_close(outputs["ivt"].exp(), product)


@pytest.mark.parametrize(
    ("setting", "stages"),
    [
        ("model.head_options.width=32", ["train"]),
        ("distill.enabled=true", ["teacher", "student"]),
        ("fast.enabled=true", ["backbone", "head"]),
    ],
)
def test_prototypes_are_fitted_after_any_of_spirits_recipes(setting, stages):
    config = load_config("allcenters-plus", [setting])
    *earlier, last = config.stages
    assert [stage.name for stage in earlier] == stages
    assert earlier[-1].model["head"] == "spirit"
    assert earlier[-1].model["head_options"] == config.model.head_options
    assert (last.objective, last.start) == ("closed-form", stages[-1])


@pytest.mark.slow
def test_it_keeps_what_spirit_learnt_and_predicts_streams_and_exports_alike(triplet_data):
    model = train(triplet_data)
    weights = model.state_dict()
    for key, value in load_model(Path("run/train.safetensors")).state_dict().items():
        assert torch.equal(value, weights[key]), key

    folder = write_folder(Path("frames"), range(6))
    scores = Predictor("run").predict(folder).values
    frames, stream = open_frames(folder, size=(32, 32)).read(range(6)), Stream("run")
    np.testing.assert_allclose([stream.push(f, k) for k, f in enumerate(frames)], scores, atol=1e-3)
    spirit("export", "run", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    for frame, expected in zip(frames, scores, strict=True):
        exported, state = session.run(None, {"frame": frame, "state": state})
        np.testing.assert_allclose(exported, expected, atol=1e-3)
    maps = model.head.attention_maps(model.encode(torch.from_numpy(frames)), torch.arange(3)[None])
    assert maps["i"].shape[-1] == np.prod(model.tokeniser.shapes[-1][1:])


@pytest.mark.slow
def test_validation_chooses_the_share_and_a_frozen_backbone_encodes_once(triplet_data, monkeypatch):
    def peaked(model, videos, _):
        assert [recording.video.id for recording, _ in videos] == ["C2V2"]
        return -abs(float(model.head.attention_share) - 0.7)

    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(closed_form, "validation_score", peaked)
    encoded = count_encoded(monkeypatch)
    model = train(triplet_data, "model.frozen_blocks=all", "train.augment=none")
    assert model.head.attention_share == 0.75
    videos = [triplet_data / f"videos/{id}.mp4" for id in ("C1V1", "C2V1", "C2V2", "C1V3")]
    assert sum(encoded) == sum(len(open_frames(video)) for video in videos)
