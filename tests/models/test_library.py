"""`spirit.load_model`, `create_model` and `create_loss`, as a program of a user's calls them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import spirit
import torch
from command import BACKBONE, REPOSITORY, TINY
from footage import COLOURS, write
from PIL import Image
from spirit.inference import Predictor
from spirit.loader import ClipLoader, Ontology, open_frames
from spirit.models.library.modules import ClipEnsemble
from torch.nn.functional import binary_cross_entropy_with_logits

NAMES = ["hook,cut,liver", "hook,hold,fat", "grasper,hold,liver"]
ONTOLOGY = Ontology(["hook", "grasper"], ["cut", "hold"], ["liver", "fat"], NAMES)


@pytest.fixture
def model():
    return spirit.create_model("allcenters", TINY, classes=ONTOLOGY).eval()


def random_clips(count=2):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, 32, 32, 3), dtype=torch.uint8, generator=generator)


def test_a_loaded_model_gives_the_scores_of_predict(triplet_run):
    model, video = spirit.load_model(triplet_run), write("a.mp4", 6, fps=1)
    (batch,) = ClipLoader(
        [open_frames(video, 1, model.size)], clip_len=model.clip_len, batch_size=6
    )
    frames, index = torch.from_numpy(batch.frames), torch.from_numpy(batch.index)
    predictor = Predictor(triplet_run)
    as_floats = frames[index].permute(0, 1, 4, 2, 3) / 255
    for logits in (model(frames, index), model(frames[index]), model(as_floats)):
        scores = logits["ivt"].sigmoid().detach()
        np.testing.assert_allclose(scores, predictor.predict(video).values, atol=1e-5)
    assert model.classes == predictor.classes and not model.training


def test_a_run_that_fitted_only_a_sequence_model_gives_its_answer_for_one_frame():
    run = REPOSITORY / "tests/stored/v3/phases"
    model, video = spirit.load_model(run), write("a.mp4", 1, fps=1)
    clip = torch.from_numpy(open_frames(video, 1, model.size).read([0]))[None]
    expected = Predictor(run).predict(video).values[:1]
    np.testing.assert_allclose(model(clip)["phase"].exp().detach(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda clips: clips.numpy(), "torch.from_numpy"),
        (lambda clips: clips / 255, r"floats from 0 to 1 of shape \[B, 3, 3, 32, 32\]"),
        (lambda clips: clips.permute(0, 1, 4, 2, 3), "got torch.uint8 of shape"),
        (lambda clips: clips.permute(0, 1, 4, 2, 3).float(), "run from 0 to 255"),
        (lambda clips: clips.permute(0, 1, 4, 2, 3) / 128 - 1, "do not normalise"),
        (lambda clips: clips.permute(0, 1, 4, 2, 3) * torch.nan, "from nan"),
        (lambda clips: clips.long(), "torch.int64"),
        (lambda clips: clips[0], r"uint8 of shape \[B, 3, 32, 32, 3\]"),
        (lambda clips: clips[:, :2], r"shape \[2, 2, 32, 32, 3\]"),
        (lambda clips: clips[:, :, :16], r"shape \[2, 3, 16, 32, 3\]"),
    ],
)
def test_a_tensor_of_another_form_or_range_is_refused(model, change, message):
    with pytest.raises(spirit.InputError, match=message):
        model(change(random_clips()))


def test_gradients_reach_the_trainable_blocks_and_the_pixels(model):
    clips = (random_clips().permute(0, 1, 4, 2, 3) / 255).requires_grad_()
    spirit.create_loss(model)(model(clips), [[1, 0, 0], [0, 1, 1]]).backward()
    assert clips.grad.abs().sum() > 0
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())


def test_the_callers_seed_decides_the_first_weights():
    def first_logits(seed):
        torch.manual_seed(seed)
        return spirit.create_model("allcenters", TINY, classes=NAMES).eval()(random_clips())["ivt"]

    assert torch.equal(first_logits(1), first_logits(1))
    assert not torch.equal(first_logits(1), first_logits(2))


def test_the_loss_is_the_weighted_sum_of_the_paper(model):
    training = np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1]])
    outputs, expected = model(random_clips(4)), 0
    for name in model.class_names:
        members = np.eye(len(ONTOLOGY.classes(name)))[ONTOLOGY.class_of(name)]
        labels = torch.tensor(training @ members > 0).float()
        weights = ((4 - labels.sum(0)) / labels.sum(0)).clamp(min=1)
        term = binary_cross_entropy_with_logits(outputs[name], labels, pos_weight=weights)
        expected += model.train_settings.head_weights.get(name, 1) * term
    torch.testing.assert_close(spirit.create_loss(model, training)(outputs, training), expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[1, -1, -1], [-1, 1, 1]], "between 0 and 1"),
        ([[255, 0, 0], [0, 0, 0]], "between 0 and 1"),
        ([[1, 0, 0]], "2 clips, but labels for 1"),
        ([0, 2], r"shape \[B, 3\]"),
    ],
)
def test_impossible_labels_are_refused(model, labels, message):
    with pytest.raises(spirit.InputError, match=message):
        spirit.create_loss(model)(model(random_clips()), labels)


def test_a_phase_model_takes_a_list_of_names():
    model = spirit.create_model("demo-phases", BACKBONE, classes=["open", "close"])
    logits = model(random_clips()[:, :1].expand(-1, model.clip_len, -1, -1, -1))
    expected = torch.nn.functional.cross_entropy(logits["phase"], torch.tensor([1, 0]))
    torch.testing.assert_close(spirit.create_loss(model, [0, 1, -1])(logits, [1, 0]), expected)
    with pytest.raises(spirit.InputError, match="predicts phases, but classes has none"):
        spirit.create_model("demo-phases", BACKBONE, classes=ONTOLOGY)


def test_an_ensemble_gives_the_logits_of_the_mean_score(model):
    other = spirit.create_model("allcenters", TINY, classes=ONTOLOGY).eval()
    mean = sum(member(random_clips())["ivt"].sigmoid() for member in (model, other)) / 2
    together = ClipEnsemble([model, other], "scores")(random_clips())["ivt"].sigmoid()
    torch.testing.assert_close(together, mean)


@pytest.mark.slow
def test_the_example_learns_and_its_weights_predict(monkeypatch, capsys):
    Path("dict").mkdir(), Path("triplet").mkdir()
    Path("dict/triplet.txt").write_text("".join(f"{k}:{name}\n" for k, name in enumerate(NAMES)))
    for video in ("VID01", "VID02"):
        (folder := Path("data", video)).mkdir(parents=True)
        kinds = np.arange(24) // 8
        for number, kind in enumerate(kinds):
            Image.new("RGB", (32, 32), tuple(COLOURS[kind])).save(folder / f"{number:06}.png")
        rows = np.column_stack([np.arange(24), np.eye(3)[kinds]])
        np.savetxt(f"triplet/{video}.txt", rows, "%d", ",")
    monkeypatch.setattr(sys, "argv", ["", ".", *TINY, "train.epochs=25", "train.lr=3e-3"])
    torch.manual_seed(0)
    runpy.run_path(str(REPOSITORY / "examples/train_spirit.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 90
    scores = Predictor("spirit.safetensors").predict("data/VID02").values
    assert (scores.argmax(axis=1) == kinds).mean() > 0.7
