import numpy as np
import pytest
import torch
from command import TINY
from footage import write_folder
from spirit.config.experiments import load_config
from spirit.config.schema import Runtime
from spirit.data.labels.classes import published
from spirit.inference.clips import clip_outputs
from spirit.loader import ClipLoader, open_frames
from spirit.models.create import random_model
from spirit.training.runtime.compiling import compile_blocks
from spirit.training.runtime.devices import Device

CLASSES = published("multibypass")
VARIANTS = [
    (),
    ("model.text=dinotxt", "tracks=[triplet,phase]"),
    ("model.refine_edges=false",),
    ("model.pic=false", "model.tgr=false", "model.scene=false"),
    ("model.head_options.relations=false",),
    ("data.clip_len=1", "model.frozen_blocks=0"),
    ("model.head=flat",),
    ("model.backbone=test_resnet", "data.size=[64,64]"),
]


def tiny(*settings):
    base = [s for s in TINY if "model.backbone=test_resnet" not in settings or "options" not in s]
    return random_model(load_config("allcenters", [*base, *settings]), CLASSES)


def scores(model, folder, batch=4):
    frames, runtime = (
        open_frames(folder, size=model.card.size),
        Runtime(device="cpu", eval_batch_size=batch),
    )
    return clip_outputs(model, frames, frames.numbers, Device.choose(runtime), runtime)


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_every_trainable_parameter_gets_a_gradient(settings):
    model = tiny(*settings).train()
    for parameter in model.backbone.parameters():
        # Some blocks start as the identity, by a factor of zero.
        parameter.data += 0.1 * torch.randn_like(parameter)
    pixels = torch.randint(256, (5, *model.card.size, 3), dtype=torch.uint8)
    outputs = model(model.frozen(pixels), torch.randint(5, (4, model.card.clip_len)))
    sum((logits * torch.randn_like(logits)).sum() for logits in outputs.values()).backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None and parameter.grad.any()) == parameter.requires_grad, (
            name
        )


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_a_later_frame_never_changes_an_earlier_prediction(settings, tmp_path):
    model, folder = tiny(*settings), write_folder(tmp_path / "f", range(10))
    before = scores(model, folder)
    (write_folder(tmp_path / "other", [999]) / "000999.png").replace(folder / "000006.png")
    for level, after in scores(model, folder).items():
        assert np.array_equal(after[:6], before[level][:6])
        assert not np.array_equal(after[6], before[level][6])


@pytest.mark.parametrize("settings", [*VARIANTS, ("data.stride=3",)], ids=str)
def test_encoding_frames_once_equals_encoding_every_clip(settings, tmp_path):
    model, folder = tiny(*settings), write_folder(tmp_path, [0, 1, 2, 3, 5, 6, 9, 10, 11, 20, 21])
    once, card = scores(model, folder), model.card
    (batch,) = ClipLoader([open_frames(folder, size=card.size)], card.clip_len, card.stride)
    for k, clip in enumerate(torch.from_numpy(batch.frames[batch.index])):
        with torch.no_grad():
            alone = model(model.frozen(clip), torch.arange(card.clip_len)[None])
        for level, logits in alone.items():
            np.testing.assert_allclose(once[level][k], logits[0], atol=1e-5)


def test_the_first_row_of_table_9_has_flat_classifiers_and_nothing_for_pairs():
    head = random_model(load_config("ablation-none", TINY), CLASSES).head
    assert {name for name, _ in head.named_children()} == {"vision", "text", "unary", "readouts"}
    assert len(head.readouts["ivt"].weight) == len(CLASSES.ontology.triplets)


def test_evaluation_encodes_each_frame_once(tmp_path):
    model, encoded = tiny(), []
    model.backbone.blocks[0].register_forward_hook(
        lambda _, inputs, __: encoded.append(len(inputs[0]))
    )
    scores(model, write_folder(tmp_path, range(11)))
    assert sum(encoded) == 11


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("allcenters", 101, 106), ("flat", 303, 304), ("flat-temporal", 311, 312)],
)
def test_the_papers_models_have_its_trainable_parameters(name, low, high):
    with torch.device("meta"):
        model = random_model(load_config(name), CLASSES)
    assert low < sum(p.numel() for p in model.parameters() if p.requires_grad) / 1e6 < high


def test_compiled_blocks_meet_few_shapes_and_give_the_same_result():
    model, graphs = tiny().eval(), []
    pixels = torch.randint(256, (128, 32, 32, 3), dtype=torch.uint8)
    expected = model.encode(pixels)
    compile_blocks(model.backbone, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    torch.testing.assert_close(model.encode(pixels[:97]), expected[:97])
    compiled = len(graphs)
    for count in (128, 121, 104, 113):
        torch.testing.assert_close(model.encode(pixels[:count]), expected[:count])
    assert len(graphs) == compiled > 0
