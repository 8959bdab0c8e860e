"""Tuning changes no result, compiles few times, and never costs a run."""

import copy
import gc
import weakref
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from command import DINOV3, HEAD
from functorch.compile import make_boxed_func
from rehearsal import build_model, configure
from spirit.config.schema import Runtime
from spirit.models.heads.spirit import tuf
from spirit.models.losses.base import LossContext
from spirit.models.losses.cross_entropy import CrossEntropy
from spirit.training.runtime import fallbacks
from spirit.training.runtime.compiling import compile_blocks, compile_head
from spirit.training.runtime.cuda_graphs import CudaGraphed
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from spirit.training.runtime.replicas import synchronise_batch_norm
from spirit.training.runtime.tuning import tune_loss
from torch import nn
from torch._dynamo.backends.common import aot_autograd

SMALL = ("data.size=[32,32]", "data.clip_len=2", *HEAD)
CPU = Device(torch.device("cpu"), bf16=False)
PIXELS = torch.randint(
    256, (32, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)


@pytest.fixture(autouse=True)
def notices(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(fallbacks, "failures", {})
    monkeypatch.setattr(fallbacks, "log", mock.Mock())
    return fallbacks.log.warning


def dinov3(depth=2):
    # At DINOv3's own LayerScale of 1e-5, a block with random weights would change nothing.
    options = f"model.backbone_options={{depth={depth},embed_dim=32,num_heads=2,init_values=1.0}}"
    return build_model(configure("allcenters", *SMALL, *DINOV3, options))


def compile_counting(backbone):
    graphs = []
    compile_blocks(backbone, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    return graphs


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.slow
def test_like_blocks_share_one_graph_for_each_padded_count(checkpointed, notices):
    model = dinov3(depth=5).train()
    expected = model.encode(PIXELS)
    if checkpointed:
        model.backbone.checkpoint_activations()
    graphs = compile_counting(model.backbone)
    for count in range(13, 25):
        torch.testing.assert_close(model.encode(PIXELS[:count]), expected[:count])
    # At 16 and 24 frames: frozen blocks, the first trained one, and those above it.
    assert len(graphs) == 2 * 3
    notices.assert_not_called()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("swin3d", "{embed_dim=8, depths=[2], num_heads=[1]}"),
        ("timesformer", "{hidden_size=16, num_hidden_layers=2, num_attention_heads=2}"),
    ],
)
@torch.no_grad()
def test_a_video_backbone_compiles_once_for_every_last_batch(name, options, notices):
    backbone = f"model.backbone={name}", f"model.backbone_options={options}"
    model = build_model(configure("cholec80", *SMALL, *backbone)).eval()
    frames, index = model.encode(PIXELS), torch.arange(16).view(8, 2)
    expected = model.run_head(frames, index)["phase"]
    graphs = compile_counting(model.backbone)
    model.run_head(frames, index)
    compiled = len(graphs)
    for count in range(1, 8):
        torch.testing.assert_close(model.run_head(frames, index[:count])["phase"], expected[:count])
    assert len(graphs) == compiled > 0
    notices.assert_not_called()


@torch.no_grad()
def test_a_copy_of_a_compiled_model_runs_its_own_weights():
    model = dinov3().eval()
    compile_counting(model.backbone)
    twin, expected = copy.deepcopy(model), model.encode(PIXELS[:3])
    model.backbone.blocks[1].gamma_2.fill_(2)
    assert not torch.allclose(model.encode(PIXELS[:3]), expected)
    assert torch.equal(twin.encode(PIXELS[:3]), expected)


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("name", ["dinov3", "swin3d"])
@pytest.mark.slow
def test_a_tuned_model_is_freed_with_its_last_reference(name, checkpointed):
    swin = "model.backbone_options={embed_dim=8, depths=[2], num_heads=[1]}"
    model = dinov3() if name == "dinov3" else build_model(configure("cholec80", *SMALL, swin))
    if checkpointed:
        model.backbone.checkpoint_activations()
    compile_blocks(model.backbone, backend="eager")
    model.run_head(model.train().encode(PIXELS[:2]), torch.arange(2)[None])
    # Tracing leaves cycles of its own.
    gc.collect()
    weights = [weakref.ref(parameter) for parameter in model.backbone.parameters()]
    gc.disable()
    try:
        del model
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()


def test_compiled_gradients_stay_in_fp32_where_the_forward_pass_did():
    if not hasattr(torch._functorch.config, "backward_pass_autocast"):
        pytest.skip("this torch has no such setting")

    class Exact(nn.Linear):
        def forward(self, tokens):
            with torch.autocast("cpu", enabled=False):
                return super().forward(tokens)

    backbone, tokens = dinov3().backbone, torch.randn(8, 32)
    backbone.blocks = (block := Exact(32, 32),)
    expected = torch.autograd.grad(block(tokens).square().sum(), block.weight)
    compile_blocks(backbone, backend="aot_eager")
    with torch.autocast("cpu", torch.bfloat16):
        loss = block(tokens).square().sum()
    torch.testing.assert_close(torch.autograd.grad(loss, block.weight), expected)


@pytest.mark.slow
def test_the_head_and_the_loss_compile_whole_and_once_and_give_the_same_gradients(
    notices, monkeypatch
):
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph.forward)

    backend = aot_autograd(fw_compiler=record, bw_compiler=record)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    config = configure("allcenters", *SMALL, *DINOV3, "model.dropout=0.2")
    plain, tuned = (build_model(config).train() for _ in range(2))
    tuned.load_state_dict(plain.state_dict())
    counts = {level: np.arange(len(names)) for level, names in plain.head.context.classes.items()}
    context = LossContext(counts, 200, (), config.train)
    losses = {model: CrossEntropy(context, None) for model in (plain, tuned)}
    compile_head(tuned.head)
    tune_loss(losses[tuned], Machine(Runtime(compile=True), CPU, ALONE))

    def step(model, distinct_frames):
        torch.manual_seed(distinct_frames)
        tokens = torch.randn(distinct_frames, *model.tokeniser.shape, requires_grad=True)
        labels = {level: torch.rand(4, len(counts[level])).round() for level in counts}
        loss = losses[model](model.run_head(tokens, torch.randint(distinct_frames, (4, 2))), labels)
        return loss, torch.autograd.grad(loss, [tokens, *model.head.parameters()])

    for distinct_frames in (8, 5, 7):
        torch.testing.assert_close(step(tuned, distinct_frames), step(plain, distinct_frames))
    # Forward and backward, for the head and for the loss.
    assert len(graphs) == 4
    notices.assert_not_called()


def test_the_reordered_attention_is_for_the_cpu_alone():
    layer = tuf.ResidualAttention(8, 2, 0)
    layer.reordered = True
    for place, calls in (("cpu", 1), ("meta", 0)):
        tokens = torch.zeros(2, 3, 8, device=place)
        with mock.patch.object(tuf, "attend", wraps=tuf.attend) as attend:
            layer.to(place)(tokens, tokens)
        assert attend.call_count == calls


def no_compiler(graph, inputs):
    raise OSError("Python.h: No such file or directory")


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_a_failure_to_compile_is_said_once_and_changes_no_gradient(failing, notices):
    backend = no_compiler
    if failing == "backward":
        if not hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
            pytest.skip("this torch compiles the backward pass only when it runs")
        backend = aot_autograd(fw_compiler=lambda graph, _: graph.forward, bw_compiler=no_compiler)
    plain, *tuned = (dinov3().train() for _ in range(3))
    plain.encode(PIXELS[:5])[..., 0].sum().backward()
    for model in tuned:
        compile_blocks(model.backbone, backend=backend)
        model.encode(PIXELS[:5])[..., 0].sum().backward()
        gradients = [[p.grad for p in m.backbone.blocks[1].parameters()] for m in (model, plain)]
        torch.testing.assert_close(*gradients)
    assert notices.call_count == 1
    assert "Python.h" in fallbacks.failures[fallbacks.COMPILE]


def test_a_fault_in_the_model_is_not_blamed_on_the_compiler(notices):
    model = dinov3()
    compile_counting(model.backbone)
    with pytest.raises(RuntimeError, match="normalized_shape"):
        model.backbone.blocks[0](torch.zeros(1, 9, 7))
    notices.assert_not_called()


def test_a_failed_capture_is_said_once_and_the_function_runs_eagerly(notices):
    class Pretended(Device):
        is_cuda = True

    refusal = RuntimeError("operation not permitted when stream is capturing")
    names = dict.fromkeys(["Stream", "CUDAGraph", "current_stream", "stream"], mock.MagicMock())
    with mock.patch.multiple(torch.cuda, **names, graph=mock.Mock(side_effect=refusal)):
        for function in (torch.neg, torch.exp):
            replayed = CudaGraphed(function, Pretended(torch.device("cpu"), False))
            for argument in torch.rand(2, 3):
                assert torch.equal(replayed(argument), function(argument))
        assert torch.cuda.graph.call_count == 2
    assert notices.call_count == 1


def test_batch_norm_is_synchronised_unless_its_class_is_unknown():
    class Doubled(nn.BatchNorm2d):
        def forward(self, images):
            return 2 * super().forward(images)

    net = nn.Sequential(nn.BatchNorm2d(2), nn.Sequential(nn.BatchNorm3d(2).eval()), Doubled(2))
    synchronise_batch_norm(net)
    assert [type(net[0]), type(net[1][0]), type(net[2])] == [nn.SyncBatchNorm] * 2 + [Doubled]
    assert net[0].training and not net[1][0].training
