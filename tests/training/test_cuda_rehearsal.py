"""Every head, backbone family and sequence model, on devices that have no values."""

import json
from pathlib import Path

import pytest
import torch
from command import DINOV3, HEAD, SMALL_RDV
from rehearsal import (
    DeviceOnly,
    HostTraffic,
    build_model,
    configure,
    has_fake_cuda,
    rehearse_inference,
    rehearse_replication,
    rehearse_sequence,
    rehearse_step,
)
from spirit.config.plugins.registries import HEADS, LOSSES, SEQUENCE_MODELS
from spirit.models.backbones import VIDEO_BACKBONES, timm_models
from spirit.training.runtime import replicas
from torch import nn

SMALL = ("model.pretrained=false", "data.size=[32,32]", "data.clip_len=4", "data.fps=1", *HEAD)
SMALL_VIDEO_BACKBONES = {
    "swin3d": "{embed_dim=8, depths=[2,2], num_heads=[1,2]}",
    "timesformer": "{hidden_size=16, num_hidden_layers=2, num_attention_heads=2}",
}
RESCALED = "model.backbone_options={depth=2, embed_dim=32, num_heads=2, rope_rescale_coords=2}"
NARROW_CONVNEXT = "model.backbone_options={depths=[1,1,1,1], dims=[8,8,8,8]}"
EFFICIENTNET = ("model.backbone=test_efficientnet", "model.frozen_blocks=0")

needs_fake_cuda = pytest.mark.skipif(
    not has_fake_cuda(), reason="this build of torch cannot fake CUDA tensors"
)


def triplets(*settings):
    return configure("allcenters", *SMALL, *settings)


def phases(*settings):
    return configure("cholec80", *SMALL, *settings)


def with_head(head):
    """A head that reads the backbone's stages needs a convolutional one."""
    if HEADS.find(head).stages == (-1,):
        return triplets(*DINOV3, f"model.head={head}")
    return triplets(*SMALL_RDV, "model.frozen_blocks=0", f"model.head={head}")


def video(name):
    options = SMALL_VIDEO_BACKBONES.get(name, "{}")
    return phases(f"model.backbone={name}", f"model.backbone_options={options}")


FAST_HEAD = triplets(
    *DINOV3,
    "train.reorder_attention=true",
    "model.frozen_blocks=all",
    "model.width=64",
    "data.lookback=[5,60]",
    "train.augment=none",
    "train.ema_epochs=1",
)
# Each model that sees frames. The lists are the product's, so a new entry is rehearsed by itself.
MODELS = {
    **{f"{head} head": with_head(head) for head in HEADS.built_in},
    "phases beside triplets": triplets(*DINOV3, "tracks=[triplet,phase]", "model.text=dinotxt"),
    "rescaled coordinates": phases(*DINOV3, RESCALED),
    "phase head": phases(*DINOV3),
    "convolutions": phases(*EFFICIENTNET),
    "pooled norm": phases("model.backbone=lemonfm", NARROW_CONVNEXT, "model.frozen_blocks=0"),
    **{name: video(name) for name in VIDEO_BACKBONES},
}
SEQUENCES = {name: phases(*DINOV3, f"sequence.model={name}") for name in SEQUENCE_MODELS.built_in}
STEPS = {
    **{
        name: ("supervised", config)
        for name, config in MODELS.items()
        if HEADS.find(config.model.head).takes_steps
    },
    **{
        f"{head} head, distilled": ("distillation", with_head(head))
        for head in HEADS.built_in
        if HEADS.find(head).takes_steps
    },
    **{
        f"{loss} loss": ("supervised", triplets(*DINOV3, "model.head=flat", f"train.loss={loss}"))
        for loss in LOSSES.built_in
    },
    "mixup": ("supervised", triplets(*DINOV3, "tracks=[triplet,phase]", "train.mixup=0.4")),
    "soft labels": (
        "soft-labels",
        triplets(*DINOV3, "model.head=linear", "tracks=[triplet,phase]"),
    ),
    # The rehearsal finds the parameters that had a gradient by their momentum.
    "terl": ("terl", configure("terl", *SMALL, *DINOV3, "train.momentum=0.9")),
    "curriculum": ("curriculum", configure("curconmix", *SMALL, *DINOV3)),
    "fast head": ("supervised", FAST_HEAD),
    "self-training": ("self-training", phases(*DINOV3)),
    **{
        name: ("sequence", config)
        for name, config in SEQUENCES.items()
        if SEQUENCE_MODELS.find(name).takes_steps
    },
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.slow
def test_a_training_step_stays_on_the_device(name):
    rehearse_step(*STEPS[name])


@needs_fake_cuda
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_inference_in_bf16_stays_on_the_device(name):
    rehearse_inference(MODELS[name])


@needs_fake_cuda
def test_the_fast_recipes_head_in_bf16_stays_on_the_device():
    rehearse_inference(FAST_HEAD)


@pytest.mark.parametrize("kind", ["dinov2", "dinov3_vit"])
def test_a_backbone_from_transformers_stays_on_the_device(kind):
    if kind == "dinov3_vit":
        pytest.importorskip("transformers", "5", "4.56 enters autocast, which meta tensors lack")
    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 16}
    Path("net").mkdir()
    Path("net/config.json").write_text(json.dumps({"model_type": kind, **small}))
    Path("net/preprocessor_config.json").write_text("{}")
    rehearse_step("supervised", phases("model.backbone=./net"))


@pytest.mark.parametrize("name", SEQUENCE_MODELS.built_in)
def test_a_sequence_model_predicts_and_streams_on_the_device(name):
    rehearse_sequence(SEQUENCES[name])


@pytest.mark.parametrize("name", ["convolutions", "slowfast", "rit head"])
def test_several_gpus_train_the_network_that_one_does(name):
    rehearse_replication(build_model(MODELS[name]))


FAULTS = {
    "wrong device": [lambda x: x @ torch.ones(2, 2), lambda x: x[torch.arange(2)]],
    "copies": [
        lambda x: torch.ones(2).to(x.device),
        lambda x: torch.ones(()).to(x),
        lambda x: x.copy_(torch.ones(2)),
    ],
    "reads a value back": [
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: x.unique(),
        lambda x: x.index_put((x > 0,), x[0]),
    ],
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_rehearsal_sees_each_kind_of_fault(message):
    for fault in FAULTS[message]:
        with pytest.raises(HostTraffic, match=message), DeviceOnly():
            fault(torch.ones(2, 2, device="meta"))


@pytest.mark.skipif(torch.__version__ < "2.8", reason="torch 2.7 shows no operation for these")
def test_the_rehearsal_sees_a_list_that_becomes_a_tensor():
    for fault in (lambda x: x.new_tensor([1, 2]), lambda x: x[[0, 1]]):
        with pytest.raises(HostTraffic, match="copies"), DeviceOnly():
            fault(torch.ones(2, 2, device="meta"))


@pytest.mark.parametrize("inference", [False, pytest.param(True, marks=needs_fake_cuda)])
def test_the_rehearsal_fails_on_timms_rotary_embedding(inference, monkeypatch):
    class Unchanged:
        def __new__(cls, rope, *_):
            return rope

    monkeypatch.setattr(timm_models, "Rotary", Unchanged)
    with pytest.raises(HostTraffic, match="copies from the host"):
        if inference:
            rehearse_inference(MODELS["phase head"])
        else:
            rehearse_step(*STEPS["phase head"])


def test_the_rehearsal_fails_where_torch_converts_batch_norm(monkeypatch):
    monkeypatch.setattr(replicas, "synchronise_batch_norm", nn.SyncBatchNorm.convert_sync_batchnorm)
    with pytest.raises(AssertionError, match="not close"):
        rehearse_replication(build_model(MODELS["convolutions"]))
