"""The baselines' networks, against Table 13, plain loops, and their makers' libraries."""

import argparse
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from command import SMALL_RDV, refused, results, sets
from spirit.config.experiments import load_config
from spirit.config.schema import Model
from spirit.data.labels.classes import published
from spirit.errors import InputError
from spirit.models.backbones import create_backbone, surgical
from spirit.models.create import random_model
from spirit.models.heads.rendezvous.components import GuidedAttention, TemporalAttention
from spirit.models.heads.rendezvous.decoder import mix_heads
from spirit.models.weights import load_model, save_model
from spirit.tools.bench.counts import model_without_values
from torch import nn
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

RESNET_CLASSIFIER = 513_000
# The paper's parameters and GMACs, and what it counts that our kept model lacks (see the docs).
TABLE_13 = {
    "RDV": (16.37, 2.19, 0.513, 0),
    "RiT": (16.37, 17.49, 0.513, 7 * 0.35),
    "SelfD (224)": (87.23, 15.47, 0, 0),
    "SelfD (384)": (87.36, 47.19, 0, 0),
    "SelfD (Ens)": (370.44, 128.91, 0, 0),
    "TERL (224)": (28.80, 4.51, 2 * 0.768**2, 0),
    "TERL (384)": (89.11, 47.21, 2 * 1.024**2, 0),
    "TERL (Ens)": (117.91, 51.72, 2 * (0.768**2 + 1.024**2), 0),
    "CurConMix (224)": (87.23, 15.47, 0, 0),
    "CurConMix (384)": (87.36, 47.19, 0, 0),
    "CurConMix (Ens)": (174.59, 62.66, 0, 0),
    "SurgeNetXL": (23.30, 4.12, 0, 0),
    "LemonFM": (196.42, 275.23 / 8, 0, 0),
    "LemonFM-T": (212.17, 275.28, 0, 0),
}


@pytest.mark.slow
def test_every_baseline_has_the_size_of_table_13():
    rows = "rdv,rit,surgenetxl,lemonfm,lemonfm-temporal"
    for method in ("selfd", "terl", "curconmix"):
        rows += f",{method},{method}-384,{method}-ensemble"
    counted = results("bench", "model", "table-5", "--counts", *sets(f"table.rows=[{rows}]"))
    assert counted.keys() == TABLE_13.keys()
    for title, (parameters, gmacs, more_parameters, more_gmacs) in TABLE_13.items():
        ours = counted[title]
        assert ours["trainable_m"] + more_parameters == pytest.approx(parameters, rel=0.02), title
        assert ours["gmacs_with_attention"] + more_gmacs == pytest.approx(gmacs, rel=0.02), title


@pytest.mark.parametrize(
    ("format", "official"), [("multibypass", 16_366_431), ("cholect50", 17_120_331)]
)
def test_rdv_has_exactly_the_official_parameters(format, official):
    model = model_without_values(load_config("rdv", [f"data.format={format}"]))
    assert sum(p.numel() for p in model.parameters()) + RESNET_CLASSIFIER == official


def test_a_table_is_not_timed():
    assert "add --counts" in refused("bench", "model", "table-6")


@pytest.mark.parametrize("over_positions", [False, True])
@torch.no_grad()
def test_guided_attention_is_a_softmax_over_the_product_of_two_affinities(over_positions):
    torch.manual_seed(0)
    layer = GuidedAttention(5, 3, 4, over_positions).eval()
    features, guide = 3 * torch.randn(1, 5, 2, 4), 3 * torch.randn(1, 3, 2, 4)
    context = layer.context(features)

    def items(maps):
        """The vectors that attend to each other: positions, or channels."""
        return list(maps[0].reshape(3, 8).unbind(dim=1 if over_positions else 0))

    queries, keys = items(layer.context_query(context)), items(layer.context_key(context))
    guide_queries, guide_keys = items(layer.guide_query(guide)), items(layer.guide_key(guide))
    attended = []
    for query, guide_query in zip(queries, guide_queries, strict=True):
        pairs = zip(keys, guide_keys, strict=True)
        weights = [math.exp((query @ a) * (guide_query @ b) / math.sqrt(4)) for a, b in pairs]
        total = sum(weight * item for weight, item in zip(weights, items(context), strict=True))
        attended.append(total / sum(weights))
    attended = torch.stack(attended, dim=1 if over_positions else 0).view_as(context)
    hidden = layer.norm(context + layer.gain * attended)
    expected = torch.conv2d(hidden, layer.maps.weight[..., None, None], layer.maps.bias)
    torch.testing.assert_close(layer(features, guide), expected)


def test_the_decoders_softmax_runs_across_its_heads():
    query, keys, values = torch.randn(1, 3), torch.randn(1, 4, 3), torch.randn(1, 4, 3, 5)
    expected = torch.zeros(4, 3, 5)
    for head, row, column in np.ndindex(4, 3, 3):
        scores = [math.exp(key[row] * query[0, column] / math.sqrt(3)) for key in keys[0]]
        expected[head, row] += scores[head] / sum(scores) * values[0, head, column]
    torch.testing.assert_close(mix_heads(query, keys, values)[0], expected.flatten(0, 1))


@torch.no_grad()
def test_rits_gates_sum_the_clip_into_its_last_frame():
    layer, frames = TemporalAttention(3).eval(), list(torch.randn(4, 1, 3, 2, 2))

    def gated_sum(gate, maps):
        return sum(gate.gate(one.mean(dim=(2, 3))).item() * one for one in maps)

    hidden = [layer.between(one) for one in [*frames[:-1], gated_sum(layer.first, frames)]]
    torch.testing.assert_close(layer(torch.stack(frames, dim=1)), gated_sum(layer.second, hidden))


@pytest.mark.parametrize(("name", "changed"), [("rdv", set()), ("rit", {"v", "ivt"})])
@torch.no_grad()
def test_earlier_frames_reach_only_rits_verbs_and_triplets(name, changed):
    model = random_model(load_config(name, SMALL_RDV), published("cholect50")).eval()
    pixels = torch.randint(256, (3, 64, 64, 3), dtype=torch.uint8)
    outputs = model(model.frozen(pixels), torch.tensor([[0, 2], [1, 2]]))
    assert {level for level, (a, b) in outputs.items() if (a - b).abs().max() > 1e-6} == changed


def test_rdv_says_why_it_cannot_train_on_one_clip():
    model = random_model(load_config("rdv", SMALL_RDV), published("cholect50")).train()
    with pytest.raises(InputError, match="each pass needs two clips"):
        model(torch.zeros(1, 3, 64, 64), torch.tensor([[0]]))


NARROW = {"depths": [1, 1, 2, 1], "dims": [8, 16, 32, 32]}
PIXELS = torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()


def backbone_of(name, path):
    options = NARROW if name == "lemonfm" else {}
    model = Model(backbone=name, backbone_options=options, backbone_weights=path)
    return create_backbone(model, (64, 64), 1).eval()


def write_lemonfm():
    """Write a DINO checkpoint as LemonFM's training does, and return its teacher's network."""
    widths = NARROW["dims"]
    stages = list(map(CNBlockConfig, widths, [*widths[1:], None], NARROW["depths"]))
    net = ConvNeXt(stages).eval()
    net.classifier[2] = nn.Identity()
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.3)
    teacher = {f"backbone.{key}": value for key, value in net.state_dict().items()}
    teacher["head.mlp.0.weight"] = torch.zeros(2, 32)
    checkpoint = {
        "student": {f"module.{key}": 0 * value for key, value in teacher.items()},
        "teacher": teacher,
        "optimizer": {"param_groups": [{"lr": np.float64(1e-6)}]},
        "args": argparse.Namespace(arch="convnext_large"),
    }
    torch.save(checkpoint, "lemonfm.pth")
    return net


@torch.no_grad()
def test_lemonfm_gives_the_features_of_torchvisions_network(monkeypatch):
    net = write_lemonfm()
    monkeypatch.setattr(surgical.Repository, "download", lambda source: Path(source.files[0]))
    backbone = backbone_of("lemonfm", None)
    images = backbone.lower(PIXELS)
    torch.testing.assert_close(backbone.upper(images).mean(dim=(2, 3)), net(images))


def makers_caformer():
    """Return random weights under the keys, and in the shapes, of SurgeNet's CAFormer."""
    shapes = {"norm.weight": [512], "norm.bias": [512], "head.mlp.0.weight": [2048, 512]}
    widths = 64, 128, 320, 512
    for k, (depth, width) in enumerate(zip((3, 3, 9, 3), widths, strict=True)):
        before, kernel = (widths[k - 1], 3) if k else (3, 7)
        down = {"conv.weight": [width, before, kernel, kernel], "conv.bias": [width]}
        down |= {"pre_norm.weight": [before]} if k else {"post_norm.weight": [width]}
        shapes |= {f"downsample_layers.{k}.{key}": shape for key, shape in down.items()}
        block = {"norm1.weight": [width], "norm2.weight": [width]}
        block |= {"mlp.fc1.weight": [4 * width, width], "mlp.fc2.weight": [width, 4 * width]}
        if k < 2:
            block["token_mixer.pwconv1.weight"] = [2 * width, width]
            block["token_mixer.dwconv.weight"] = [2 * width, 1, 7, 7]
            block["token_mixer.pwconv2.weight"] = [width, 2 * width]
        else:
            block["token_mixer.qkv.weight"] = [3 * width, width]
            block["token_mixer.proj.weight"] = [width, width]
            block |= {"res_scale1.scale": [width], "res_scale2.scale": [width]}
        shapes |= {f"stages.{k}.{n}.{key}": s for n in range(depth) for key, s in block.items()}
    return {key: 0.3 * torch.randn(shape) for key, shape in shapes.items()}


@torch.no_grad()
def test_surgenetxl_takes_every_weight_of_its_makers_file_and_reopens(tmp_path):
    torch.save(state := makers_caformer(), "teacher.pth")
    backbone = backbone_of("surgenetxl", "teacher.pth")
    sums = [float(value.sum()) for key, value in state.items() if not key.startswith("head.")]
    assert sorted(float(p.sum()) for p in backbone.parameters()) == pytest.approx(sorted(sums))

    config = load_config("surgenetxl", {"data.size": [64, 64]})
    model = random_model(config, published("cholect50")).eval()
    save_model(model, tmp_path / "weights.safetensors")
    assert load_model(tmp_path / "weights.safetensors").encode(PIXELS).equal(model.encode(PIXELS))


def test_the_other_models_file_and_a_file_with_code_are_refused():
    write_lemonfm()
    torch.save({"norm.weight": torch.ones(512)}, "teacher.pth")
    torch.save({"teacher": re.compile("")}, "code.pth")
    torch.save({"teacher": 1}, "number.pth")
    for name, file, cause in (
        ("surgenetxl", "lemonfm.pth", "does not fit"),
        ("lemonfm", "teacher.pth", "does not fit"),
        ("lemonfm", "code.pth", "more than plain tensors"),
        ("lemonfm", "number.pth", "does not fit"),
    ):
        with pytest.raises(InputError, match=f"{file}: .*{cause}"):
            backbone_of(name, file)
