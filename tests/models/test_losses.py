"""Expected values come from the equations, worked through with plain floats."""

import math

import numpy as np
import pytest
import torch
from command import TINY
from spirit.config.experiments import load_config
from spirit.config.schema import Distill
from spirit.data.corpus import open_corpus
from spirit.loader._labels import LEVELS
from spirit.models.create import create_model
from spirit.models.losses.cross_entropy import positive_weights
from spirit.models.losses.distillation import sample_weights
from spirit.training.loop import updates
from spirit.training.objectives.base import StageContext
from spirit.training.objectives.distillation import Distillation
from spirit.training.objectives.self_training import PseudoLabeller
from spirit.training.optimiser import Updater, backbone_rates
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from spirit.training.schedules import schedule
from torch.utils._python_dispatch import TorchDispatchMode


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def bce(logits, targets, positive=None):
    rows = zip(logits, targets, positive or [1] * len(logits), strict=True)
    return -np.mean(
        [w * y * math.log(sigmoid(x)) + (1 - y) * math.log(sigmoid(-x)) for x, y, w in rows]
    )


def prepared(triplet_data, *settings):
    config = load_config(
        "allcenters-ts", [*TINY, f"data.root={triplet_data}", "model.dropout=0", *settings]
    )
    corpus, machine = (
        open_corpus(config),
        Machine(config.runtime, Device.choose(config.runtime), ALONE),
    )
    student, teacher = (create_model(config, corpus.dataset.classes) for _ in range(2))
    for parameter in teacher.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter) * parameter.requires_grad
    task = Distillation(StageContext(config.stages[1], student, [teacher], corpus, machine))
    return task, next(updates(task, 0, 0))[0]


@pytest.mark.parametrize(("batch", "temperature", "beta"), [(16, 1, 1), (4, 2, 0.1)])
def test_the_stage_2_loss_is_equation_33(triplet_data, batch, temperature, beta):
    settings = (
        f"train.batch_size={batch}",
        f"distill.temperature={temperature}",
        f"distill.beta={beta}",
    )
    task, (part,) = prepared(triplet_data, *settings, "train.head_weights.v=3")
    s, t = (
        model(model.frozen(part["frames"]), part["index"]) for model in (task.module, task.teacher)
    )
    expected = 0
    for level, omega in zip(LEVELS, (0.2, 0.2, 0.2, 0.4, 0.4, 1.6), strict=True):
        rows = list(zip(s[level].tolist(), t[level].tolist(), part[level].tolist(), strict=True))
        supervised = np.mean(
            [
                bce(sn, yn, task.criterion.get_buffer(f"positive_{level}").tolist())
                for sn, _, yn in rows
            ]
        )
        ts = np.array(
            [
                bce(np.divide(sn, temperature), [sigmoid(x / temperature) for x in tn])
                for sn, tn, _ in rows
            ]
        )
        tg = np.array([bce(tn, yn) for _, tn, yn in rows])
        w = ts * np.exp(-tg / beta)
        if batch >= 8:
            w[(tg < np.quantile(tg, 0.1)) | (tg > np.quantile(tg, 0.9))] *= 0.5
        expected += (3 if level == "v" else 1) * supervised + 1.1 * omega * np.average(
            ts, weights=w
        )
    (run,) = task.passes(task.module, [part])
    assert run().item() == pytest.approx(expected, rel=1e-5)


def test_sample_weights_carry_no_gradient_and_survive_a_small_beta():
    disagreements = torch.tensor([[1.0], [3.0]], requires_grad=True)
    weights = sample_weights(disagreements, torch.tensor([[9.0], [9.0]]), Distill(beta=1e-3))
    assert weights.tolist() == [[0.25], [0.75]]
    assert not weights.requires_grad


def test_teacher_and_student_share_the_frozen_pass(triplet_data):
    (task, parts), calls = prepared(triplet_data), []
    for name, model in (("student", task.module), ("teacher", task.teacher)):
        for k, block in enumerate(model.backbone.blocks):
            block.register_forward_hook(lambda *_, where=(name, k): calls.append(where))
    task.passes(task.module, parts)[0]()
    assert sorted(calls) == [("student", 0), ("student", 1), ("teacher", 1)]


@pytest.mark.parametrize("parts", [1, 2])
def test_a_step_reads_no_value_back_from_the_device(triplet_data, parts):
    task, batch = prepared(triplet_data, f"runtime.accumulate={parts}")
    updater, seen = Updater(task), set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    with Recording():
        updater.step(batch, 0)
    assert "_fused_adamw_" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


def test_positive_weights_are_capped_ratios():
    assert positive_weights(np.array([15, 4, 1]), 20, 10).tolist() == [1, 4, 10]


def test_the_schedule_warms_up_and_follows_a_cosine():
    assert [schedule(k, 8, 4) for k in (0, 3, 4, 6)] == pytest.approx([0.25, 1, 1, 0.5])


def test_tiers_rise_with_depth(triplet_data):
    backbone = prepared(triplet_data, "model.backbone_options.depth=4")[0].module.backbone
    rates, net = backbone_rates(backbone, [0, 1, 2, 3]), backbone.net
    chosen = [net.patch_embed.proj, *(block.mlp.fc1 for block in net.blocks), net.norm]
    assert [rates[layer.weight] for layer in chosen] == [0, 0, 1, 2, 3, 3]


def test_pseudo_labels_are_aligned_thresholded_and_balanced():
    labeller = PseudoLabeller([99, 99], threshold=0.7)
    # The new hospital's scores lean towards phase 0, with a mean of 0.7.
    scores = torch.tensor([[0.95, 0.05]] * 3 + [[0.45, 0.55], [0.65, 0.35], [0.25, 0.75]])
    for _ in range(200):
        labels, weights = labeller(scores)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert weights.tolist() == pytest.approx([5 / 6] * 3 + [5 / 4, 0, 5 / 4], abs=1e-3)
