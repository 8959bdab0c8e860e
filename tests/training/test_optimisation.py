"""What the baselines share with SPIRIT: losses, mixup, smoothing, schedules and soft labels."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from command import refused, sets, spirit
from spirit.config.plugins.registries import LOSSES
from spirit.config.schema import Train
from spirit.inference import Stream
from spirit.loader import open_frames
from spirit.models.losses.base import LossContext
from spirit.training.mixup import as_probabilities, mix, smooth
from spirit.training.objectives.supervised import Supervised
from spirit.training.optimiser import create_optimiser
from spirit.training.schedules import rate_share
from timm.data import Mixup
from timm.scheduler import CosineLRScheduler, StepLRScheduler

COUNTS = {"i": np.array([100, 10, 8, 1, 0]), "ivt": np.array([50, 1, 1])}


def loss_of(name, **options):
    """Return a loss on random logits, and each level's probabilities and labels as lists."""
    torch.manual_seed(0)
    logits = {level: 3 * torch.randn(4, len(counts)) for level, counts in COUNTS.items()}
    labels = {level: torch.randint(2, rows.shape).float() for level, rows in logits.items()}
    kind = LOSSES.find(name)
    loss = kind(LossContext(COUNTS, 100, (), Train(batch_size=8)), kind.Options(**options))
    cells = {
        level: [
            (k, float(rows[b, k].sigmoid()), bool(labels[level][b, k]))
            for b, k in np.ndindex(*rows.shape)
        ]
        for level, rows in logits.items()
    }
    return pytest.approx(float(loss(logits, labels)), rel=1e-4), cells


def test_the_summed_loss_counts_every_output_of_the_whole_batch():
    loss, cells = loss_of("summed-bce")
    terms = [-math.log(p if true else 1 - p) for row in cells.values() for _, p, true in row]
    assert 2 * sum(terms) == loss


def test_the_balanced_loss_weights_components_by_the_median_count():
    loss, cells = loss_of("balanced-bce")
    weights = {"i": [0.5, 9 / 10, 9 / 8, 2.7, 2.7], "ivt": [1, 1, 1]}
    means = [
        np.mean([-weights[level][k] * math.log(p) if y else -math.log(1 - p) for k, p, y in row])
        for level, row in cells.items()
    ]
    assert sum(means) == loss


@pytest.mark.parametrize("margin", [0, 0.2])
def test_the_asymmetric_loss_follows_its_paper(margin):
    loss, cells = loss_of("asymmetric", gamma_negative=2, margin=margin, scale=1000)

    def term(p, true):
        shifted = max(p - margin, 0)
        return -math.log(p) if true else -(shifted**2) * math.log(1 - shifted)

    assert 1000 * sum(np.mean([term(p, y) for _, p, y in row]) for row in cells.values()) == loss


def test_mixup_and_smoothing_are_timms(monkeypatch):
    frames, ids = torch.randint(256, (6, 4, 4, 3), dtype=torch.uint8), torch.tensor([0, 2, 1, 1])
    index = torch.tensor([[0, 1], [1, 2], [4, 4], [4, 5]])
    monkeypatch.setattr(np.random, "beta", lambda *_: 0.3)
    clips, targets = Mixup(0.4, label_smoothing=0.1, num_classes=3)(frames[index].float(), ids)
    mixed = mix(frames, index, {"phase": smooth(as_probabilities(ids, 3), 0.1, True)}, 0.3)
    torch.testing.assert_close(mixed["frames"][mixed["index"]], clips)
    torch.testing.assert_close(mixed["phase"], targets)


def test_smoothing_moves_flags_towards_a_half_and_leaves_a_missing_label_out():
    assert smooth(torch.tensor([[0.0, 1]]), 0.5, False).tolist() == [[0.25, 0.75]]
    assert not smooth(as_probabilities(torch.tensor([-1]), 3), 0.5, True).any()


@pytest.mark.parametrize("schedule", ["step", "cosine"])
def test_schedules_are_timms(schedule):
    keys = {"decay_rate": 0.5, "decay_epochs": 2, "cosine_to": 0.2, "warmup_from": 0.1}
    train = Train(schedule=schedule, epochs=9, warmup_epochs=2, **keys)
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    warmup = {"warmup_t": 6, "warmup_lr_init": 0.1, "warmup_prefix": True}
    if schedule == "step":
        timms = StepLRScheduler(optimiser, 6, 0.5, **warmup)
    else:
        timms = CosineLRScheduler(optimiser, 21, 0.2, **warmup)
    # Our warm-up is a step ahead of timm's, so that no update is taken at the rate 0.
    expected = [timms._get_lr(step + (step < 6))[0] for step in range(27)]
    assert [rate_share(train, step, 3) for step in range(27)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"optimizer": "sgd", "momentum": 0}, 0.95**2),
        ({"optimizer": "sgd", "momentum": 0.5}, 0.95**2 - 0.025),
        ({"optimizer": "adamw"}, 0.95**2),
        # The decay is all of its gradient, and Adam's steps have the length of the rate.
        ({"optimizer": "adam"}, 0.8),
    ],
)
def test_each_optimiser_decays_a_weight_in_its_way(keys, expected):
    weight = torch.ones(1, requires_grad=True)
    group = {"params": [weight], "lr": 0.1, "weight_decay": 0.5}
    optimiser = create_optimiser([group], Train(**keys))
    for _ in range(2):
        weight.grad = torch.zeros(1)
        optimiser.step()
    assert weight.item() == pytest.approx(expected, abs=1e-3)


def test_a_schedule_for_no_part_of_the_model_is_refused(triplets):
    message = refused(*triplets, *sets("train.schedules.backbon.warmup_epochs=1"))
    assert "this model's parts are backbone, " in message


@pytest.mark.slow
def test_soft_labels_are_the_mean_of_teachers_with_other_clips(triplets, triplet_data, monkeypatch):
    Path("taught.toml").write_text(
        """
        extends = "allcenters"
        [[stages]]
        name = "long"
        [[stages]]
        name = "large"
        data = { size = [48, 48], clip_len = 1 }
        model = { head = "clip" }
        [[stages]]
        name = "student"
        objective = "soft-labels"
        teachers = ["long", "large"]
        options.weight = 0.75
        data.clip_len = 2
        train = { mixup = 0.4, label_smoothing = 0.1, loss = "asymmetric", augment = "curconmix" }
        """
    )
    given, build = {}, Supervised.__init__

    def noting(self, context, targets=(), **keywords):
        given.update(video=context.corpus.recordings("train")[0].video, targets=targets)
        build(self, context, targets=targets, **keywords)

    monkeypatch.setattr(Supervised, "__init__", noting)
    spirit("train", "taught.toml", *triplets[2:], "--out", "run")
    video, scores = given["video"], []
    for name in ("long", "large"):
        stream = Stream(f"run/{name}.safetensors")
        frames = open_frames(triplet_data / "videos" / f"{video.id}.mp4", size=stream.size)
        scores.append([stream.push(frames.read([s])[0], s) for s in video.seconds])
    expected = 0.75 * np.mean(scores, axis=0) + 0.25 * video.flags("triplet", len(scores[0][0]))
    np.testing.assert_allclose(given["targets"][0]["ivt"], expected, atol=1e-5)


@pytest.mark.parametrize("more", ["distill.enabled=false", "distill.enabled=true"])
@pytest.mark.slow
def test_mixup_changes_a_run_of_spirit_and_repeats(triplets, more):
    weights = []
    for k, mixup in enumerate((0, 1, 1)):
        spirit(*triplets, *sets(more, f"train.mixup={mixup}", "data.test=[]"), "--out", k)
        weights.append(Path(str(k), "weights.safetensors").read_bytes())
    assert weights[0] != weights[1] == weights[2]
