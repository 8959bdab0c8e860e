"""Loading others' weights. The gated files are stood in for by files of their keys and shapes."""

import pytest
import timm
import torch
from command import HEAD
from spirit.config.experiments import load_config
from spirit.config.schema import Model
from spirit.data.labels.classes import published
from spirit.errors import InputError
from spirit.models.backbones import create_backbone
from spirit.models.create import create_model, random_model
from spirit.models.pretrained import text
from spirit.models.weights import load_model, save_model
from torch.nn import functional

PIXELS = torch.randint(
    256, (2, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)


def text_tower(width, layers, out, fill=torch.randn):
    shapes = {
        "backbone.token_embedding.weight": (49408, width),
        "backbone.positional_embedding": (77, width),
        "backbone.ln_final.weight": (width,),
        "backbone.ln_final.bias": (width,),
        "head.linear_projection.weight": (out, width),
    }
    layer = {
        "attention_norm": (width,),
        "attention.proj": (width, width),
        "ffn_norm": (width,),
        "feed_forward.fc1": (4 * width, width),
        "feed_forward.fc2": (width, 4 * width),
    }
    for k in range(layers):
        shapes[f"backbone.blocks.{k}.attention.qkv.weight"] = (3 * width, width)
        for name, shape in layer.items():
            shapes |= {
                f"backbone.blocks.{k}.{name}.weight": shape,
                f"backbone.blocks.{k}.{name}.bias": shape[:1],
            }
    return {f"text_model.{key}": 0.3 * fill(shape) for key, shape in shapes.items()} | {
        "logit_scale": fill(1)
    }


def test_the_dinotxt_file_fills_open_clips_tower_at_full_size():
    import open_clip

    with torch.device("meta"):
        converted = text.convert_dinotxt(text_tower(1280, 24, 2048, torch.empty))
        wanted = open_clip.transformer.TextTransformer(**text.DINOTXT).state_dict()
    assert {k: v.shape for k, v in converted.items()} == {k: v.shape for k, v in wanted.items()}


def test_a_small_dinotxt_file_gives_what_its_layers_compute(tmp_path, monkeypatch):
    import open_clip

    torch.save(state := text_tower(16, 2, 8), path := tmp_path / "dinotxt.pth")
    monkeypatch.setattr(
        text, "DINOTXT", text.DINOTXT | {"width": 16, "heads": 2, "layers": 2, "output_dim": 8}
    )

    def weights(name):
        return state[f"text_model.{name}.weight"], state.get(f"text_model.{name}.bias")

    tokens = open_clip.tokenize(["a photo of small bowel"])[0]
    x = (
        weights("backbone.token_embedding")[0][tokens]
        + state["text_model.backbone.positional_embedding"]
    )
    for block in ("backbone.blocks.0.", "backbone.blocks.1."):
        normed = functional.layer_norm(x, [16], *weights(block + "attention_norm"))
        qkv = functional.linear(normed, *weights(block + "attention.qkv")).view(77, 3, 2, 8)
        seen = functional.scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3), is_causal=True)
        x = x + functional.linear(
            seen.transpose(0, 1).flatten(1), *weights(block + "attention.proj")
        )
        normed = functional.layer_norm(x, [16], *weights(block + "ffn_norm"))
        inner = functional.gelu(functional.linear(normed, *weights(block + "feed_forward.fc1")))
        x = x + functional.linear(inner, *weights(block + "feed_forward.fc2"))
    last = functional.layer_norm(x, [16], *weights("backbone.ln_final"))[tokens.argmax()]
    expected = functional.linear(last, *weights("head.linear_projection"))
    got = text.encode_classes("dinotxt", path, ["small_bowel"])[0]
    torch.testing.assert_close(got / got.norm(), expected / expected.norm())


def metas_vit(width, depth):
    shapes = {
        "cls_token": (1, 1, width),
        "storage_tokens": (1, 4, width),
        "mask_token": (1, width),
        "patch_embed.proj.weight": (width, 3, 16, 16),
        "patch_embed.proj.bias": (width,),
        "norm.weight": (width,),
        "norm.bias": (width,),
    }
    layer = {
        "norm1": (width,),
        "norm2": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "mlp.fc1": (4 * width, width),
        "mlp.fc2": (width, 4 * width),
    }
    for k in range(depth):
        shapes |= {f"blocks.{k}.ls{n}.gamma": (width,) for n in (1, 2)}
        shapes[f"blocks.{k}.attn.qkv.bias_mask"] = (3 * width,)
        for name, shape in layer.items():
            shapes |= {f"blocks.{k}.{name}.weight": shape, f"blocks.{k}.{name}.bias": shape[:1]}
    periods = (100 ** (torch.arange(16) / 16)).to(torch.bfloat16)
    return {key: 0.05 * torch.randn(shape) for key, shape in shapes.items()} | {
        "rope_embed.periods": periods
    }


def test_metas_dinov3_file_loads_strictly_and_keeps_its_periods(tmp_path):
    torch.save(state := metas_vit(1024, 2), path := tmp_path / "dinov3.pth")
    model = Model(backbone_weights=path, backbone_options={"depth": 2})
    net = create_backbone(model, (64, 64), 8).net
    assert torch.equal(net.rope.periods, state["rope_embed.periods"].float())
    assert torch.equal(net.reg_token, state["storage_tokens"])
    assert torch.equal(net.blocks[1].gamma_2, state["blocks.1.ls2.gamma"])
    assert torch.equal(net.blocks[1].attn.v_bias, state["blocks.1.attn.qkv.bias"][2048:])
    del state["blocks.1.mlp.fc2.bias"]
    torch.save(state, path)
    with pytest.raises(InputError, match=r"lacks blocks\.1\.mlp\.fc2\.bias"):
        create_backbone(model, (64, 64), 8)


def test_a_checkpoint_that_holds_an_object_is_refused(tmp_path):
    torch.save({"weight": tmp_path}, path := tmp_path / "theirs.pth")
    with pytest.raises(InputError, match="more than plain tensors"):
        create_backbone(Model(backbone="test_vit", backbone_weights=path), (32, 32), 8)


@pytest.mark.parametrize("frozen", [0, 1, "all"])
@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch16_dinov3_qkvb"])
def test_a_transformer_cut_in_two_equals_timms_forward(name, frozen):
    backbone = create_backbone(
        Model(backbone=name, pretrained=False, backbone_options={"depth": 2}), (64, 64), 8
    )
    backbone.freeze(frozen)
    about = timm.models.get_pretrained_cfg(name)
    images = (PIXELS / 255 - torch.tensor(about.mean)) / torch.tensor(about.std)
    expected = backbone.eval().net.forward_features(images.permute(0, 3, 1, 2))[:, -16:]
    torch.testing.assert_close(
        backbone.upper(backbone.lower(PIXELS)).flatten(2).mT, expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.usefixtures("real_data")
def test_downloaded_backbone_and_text_model_end_up_in_the_weights_file(tmp_path):
    from transformers import AutoModel

    names = (
        "model.backbone=facebook/dinov2-small",
        "model.frozen_blocks=8",
        "model.text=sentence-transformers/all-MiniLM-L6-v2",
    )
    config = load_config("allcenters", [*HEAD, *names, "data.size=[70,70]", "model.grid=5"])
    save_model(create_model(config, published("cholect50")), path := tmp_path / "w.safetensors")
    model, pixels = load_model(path), torch.randint(256, (1, 70, 70, 3), dtype=torch.uint8)
    images = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    expected = AutoModel.from_pretrained("facebook/dinov2-small")(images.permute(0, 3, 1, 2))[0][
        :, 1:
    ]
    torch.testing.assert_close(model.encode(pixels), expected, atol=1e-3, rtol=1e-3)
    classes = [name for level in "ivt" for name in model.card.classes.ontology.names(level)]
    duct, artery, hook = (
        model.head.prompts[classes.index(n)] for n in ("cystic_duct", "cystic_artery", "hook")
    )
    assert duct @ artery > duct @ hook


@pytest.mark.parametrize(
    ("name", "millions"),
    [("i3d", 27.2), ("slowfast", 33.6), ("timesformer", 121.3), ("swin3d", 87.6)],
)
@pytest.mark.slow
def test_each_video_backbone_takes_a_step_at_its_real_size(name, millions):
    model = random_model(
        load_config("cholec80", [f"model.backbone={name}"]), published("cholect50")
    ).train()
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.1)
    pixels = torch.randint(256, (8, 224, 224, 3), dtype=torch.uint8)
    logits = model(model.frozen(pixels), torch.arange(8)[None])["phase"]
    functional.cross_entropy(logits, torch.tensor([3])).backward()
    before = (first := next(model.parameters())).clone()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert not torch.equal(first, before)
