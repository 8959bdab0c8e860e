"""Rehearsing the GPU path without a GPU.

Tensors on the meta device, and fake CUDA tensors, have a shape, a dtype and a device but no values.
Meta tensors go backward too. Fake CUDA tensors go forward only, but under CUDA's autocast.
"""

from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from footage import write_folder
from spirit.config.experiments import load_single
from spirit.datasets.classes import published
from spirit.datasets.records import Video
from spirit.datasets.sampling import Recording
from spirit.devices import Device
from spirit.loader import open_frames
from spirit.machine import Machine
from spirit.models.create import random_model
from spirit.processes import ALONE, Processes
from spirit.training import replicas
from spirit.training.curriculum import Curriculum, CurriculumOptions
from spirit.training.distillation import Distillation
from spirit.training.optimiser import Optimisation, Updater
from spirit.training.self_training import SelfTraining
from spirit.training.sequence import Track, WholeVideos
from spirit.training.soft_labels import soft_labels
from spirit.training.supervised import Supervised
from spirit.training.terl import TailEnhanced, TerlOptions
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CLASSES = published("cholect50")
SECONDS = 8
aten = torch.ops.aten


class HostTraffic(AssertionError):
    """An operation that would stall a GPU, fail on it, or be illegal in a CUDA graph."""


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class DeviceOnly(TorchDispatchMode):
    """Raises `HostTraffic` at the operation that mixes devices, copies or reads a value back."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.namespace == "prim":
            return operation(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        on_device = any(not tensor.is_cpu for tensor in inputs)
        on_host = [tensor for tensor in inputs if tensor.is_cpu]
        target = kwargs.get("device")
        if on_device and (_needs_values(operation, inputs) or target == torch.device("cpu")):
            raise HostTraffic(f"{operation} reads a value back")
        if operation is aten.copy_.default and on_device and on_host:
            raise HostTraffic(f"{operation} copies between the host and the device")
        # `torch.tensor(values, device=...)` reaches the meta device as `lift_fresh`.
        lifted = operation is aten.lift_fresh.default and on_device
        if lifted or (on_host and target not in (None, torch.device("cpu"))):
            raise HostTraffic(f"{operation} copies from the host")
        # A kernel takes a host tensor without dimensions as a plain number.
        if on_device and any(tensor.ndim for tensor in on_host):
            raise HostTraffic(f"{operation} is given a tensor on the wrong device")
        return operation(*args, **kwargs)


def _needs_values(operation, inputs):
    if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(tensor.dtype == torch.bool for tensor in inputs[1:])
    return {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)


class MetaDevice(Device):
    def autocast(self, cache=True):
        return nullcontext()


META = MetaDevice(torch.device("meta"), bf16=False)
CUDA = Device(torch.device("cuda", 0), bf16=True)


def configure(name, *settings):
    """Return a shipped config with these settings, in batches of two parts of two clips."""
    return load_single(name, ["train.batch_size=4", "runtime.accumulate=2", *settings])


def build_model(config):
    """Make a config's model on the host, as a run does."""
    model = random_model(config, CLASSES)
    if config.fast.enabled:
        model.head.reorder_for_speed()
    return model


def attach_sequence(model, config):
    return model.attach_sequence(config.sequence.model, config.sequence.options)


def build_stage(stage, config, machine):
    """Return a stage's objective on generated data. This is the one place that knows the stages."""
    model = build_model(config).to(machine.device.place)
    rng = np.random.default_rng(0)
    seconds = np.arange(SECONDS)
    phases = seconds % len(CLASSES.phases)
    if stage == "sequence":
        attach_sequence(model, config).to(machine.device.place)
        np.save("features.npy", rng.random((SECONDS, model.feature_width), np.float32))
        return WholeVideos(model, [Track("a", Path("features.npy"), phases)], [], 1, 0, machine)
    folder = write_folder(Path("frames"), range(SECONDS * config.data.fps))
    triplets = rng.random((SECONDS, len(CLASSES.ontology.triplets))) < 0.1
    frames = open_frames(folder, size=config.data.size)
    videos = [Recording(Video("a", folder, seconds, triplets, phases), frames, config.data.fps)]
    if stage == "distillation":
        teacher = build_model(config).to(machine.device.place)
        # Whether the two share their frozen weights is read once, before any step.
        with mock.patch("torch.equal", return_value=True):
            return Distillation(model, teacher, videos, [], config, machine)
    if stage == "self-training":
        return SelfTraining(model, videos, videos, [1] * len(CLASSES.phases), config, machine)
    if stage == "terl":
        return TailEnhanced(model, videos, [], TerlOptions(), config, machine)
    if stage == "curriculum":
        bank = rng.random((SECONDS, model.feature_width), np.float32)
        return Curriculum(model, videos, bank, CurriculumOptions(), config, machine)
    targets = [soft_labels(model, videos[0].video, [], 1)] if stage == "soft-labels" else []
    if stage == "cached":
        np.save("tokens.npy", rng.random((len(frames), *model.tokeniser.shape), np.float32))
        with mock.patch("spirit.training.supervised.FeatureCache") as cache:
            cache.return_value.tokens.return_value = [Path("tokens.npy")]
            return Supervised(model, videos, [], config, machine)
    return Supervised(model, videos, [], config, machine, needs_frames=True, targets=targets)


def rehearse_step(stage, config):
    """Take one update on the meta device: forward, loss, backward and the optimiser."""
    machine = Machine(config.runtime, META, ALONE)
    objective = build_stage(stage, config, machine)
    batches = objective.batches(0, 0)
    parts = [
        {name: torch.from_numpy(array).to(META.place) for name, array in next(batches)[0].items()}
        for _ in range(objective.parts)
    ]
    # torch does not list the meta device among those that have fused kernels.
    with (
        mock.patch.object(import_module("torch.optim.adam"), "_device_dtype_check_for_fused"),
        mock.patch("torch.nn.utils.clip_grad._device_has_foreach_support", return_value=True),
    ):
        updater = Updater(objective, Optimisation(stage, config.train), machine)
        objective.module.train()
        with DeviceOnly():
            loss = updater.step(parts, 0)
    assert loss.is_meta
    # DDP stops at a trainable parameter that gets no gradient.
    trained = [parameter for parameter in objective.module.parameters() if parameter.requires_grad]
    assert len(updater.optimiser.state) == len(trained) > 0


def has_fake_cuda():
    """Whether this torch can index and convolve fake CUDA tensors without asking a driver."""
    try:
        with FakeTensorMode():
            image = torch.empty(1, 1, 1, device=CUDA.place)[None]
            torch.conv2d(image, image)
    except (RuntimeError, AssertionError):
        return False
    return True


@contextmanager
def on_fake_cuda(model):
    """Move a model's parameters and buffers, as `to` does, and enter CUDA's bf16 autocast."""
    with (
        mock.patch("torch.cuda.is_available", return_value=True),
        mock.patch("torch.cuda.is_bf16_supported", return_value=True),
    ):
        autocast = CUDA.autocast(cache=False)
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.no_grad(),
        autocast,
    ):
        for module in model.modules():
            for held in (module._parameters, module._buffers):
                for name, tensor in held.items():
                    if tensor is not None:
                        held[name] = torch.empty_like(tensor, device=CUDA.place)
        yield


def rehearse_inference(config):
    """Run what evaluation runs and a stream captures, on fake CUDA tensors in bf16."""
    model = build_model(config).eval()
    card = model.card
    with on_fake_cuda(model):
        pixels = torch.empty(card.clip_len, *card.size, 3, dtype=torch.uint8, device=CUDA.place)
        index = torch.empty(2, len(card.offsets), dtype=torch.int64, device=CUDA.place)
        with DeviceOnly():
            outputs = model.decide(model.encode(pixels), index)
    scores = outputs[model.task.level]
    # Logits in bf16 would tie, and blur the ranking that AP is made of.
    assert (scores.device, scores.dtype) == (CUDA.place, torch.float32)


def rehearse_sequence(config):
    """Run a sequence model over a whole video and, if it is causal, for two steps of a stream."""
    model = build_model(config)
    sequence = attach_sequence(model, config).eval().to(META.place)
    features = torch.empty(1, SECONDS, model.feature_width, device=META.place)
    lengths = torch.empty(1, dtype=torch.int64, device=META.place)
    with torch.no_grad(), DeviceOnly():
        logits, state = sequence(features, lengths)[:, -1], None
        for second in range(2 if model.card.online else 0):
            logits, state = sequence.step(features[:, second], state)
    assert logits.shape == (1, len(CLASSES.phases))


def rehearse_replication(model):
    """Prepare a model as DDP on two GPUs does. It must compute the same, under the same keys."""
    pixels = torch.randint(256, (4, *model.card.size, 3), dtype=torch.uint8)

    def encode():
        torch.manual_seed(0)
        return model.train().encode(pixels)

    expected, keys = encode(), list(model.state_dict())
    with (
        mock.patch.object(replicas, "DistributedDataParallel"),
        mock.patch.object(Processes, "meet"),
    ):
        replicas.replicate(model, Machine(configure("allcenters").runtime, CUDA, Processes(0, 2)))
    assert list(model.state_dict()) == keys
    torch.testing.assert_close(encode(), expected)
