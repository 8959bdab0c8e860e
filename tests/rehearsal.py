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
from spirit.config.experiments import load_config
from spirit.config.schema import Stage
from spirit.data.labels.classes import published
from spirit.data.records import Video
from spirit.data.sampling import Recording
from spirit.inference.feature_cache import FeatureCache
from spirit.loader import open_frames
from spirit.models.create import random_model
from spirit.tools.bench.trials import OneVideo
from spirit.training.objectives import self_training, sequence, soft_labels
from spirit.training.objectives.base import StageContext, objective_of
from spirit.training.optimiser import Updater
from spirit.training.runtime import replicas
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE, Processes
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
    return load_config(name, ["train.batch_size=4", "runtime.accumulate=2", *settings])


def build_model(config):
    """Make a config's model on the host, as a run does."""
    model = random_model(config, CLASSES)
    if config.train.reorder_attention:
        model.head.reorder_for_speed()
    return model


def attach_sequence(model, config):
    return model.add_sequence(model.task, config.sequence.model, config.sequence.options)


def build_objective(name, config, machine):
    """Return an objective on one generated video. Whatever it would read from files is made up."""
    stage, rng, seconds = Stage(objective=name), np.random.default_rng(0), np.arange(SECONDS)
    folder = write_folder(Path("frames"), range(SECONDS * config.data.fps))
    triplets = rng.random((SECONDS, len(CLASSES.ontology.triplets))) < 0.1
    video = Video("a", folder, seconds, triplets, seconds % len(CLASSES.phases))
    recording = Recording(video, open_frames(folder, size=config.data.size), config.data.fps)
    config = config.model_copy(update={"train": config.train.model_copy(update={"init": folder})})
    kind, corpus, model = objective_of(stage), OneVideo(config, recording), build_model(config)
    if kind.on_top:
        model = kind.create_model(corpus, model)
    teachers = [build_model(config).to(META.place) for _ in range(kind.teacher_counts[0])]
    tokens = rng.random((len(recording.frames), *model.tokeniser.shape), np.float32)
    features = rng.random((SECONDS, model.feature_width), np.float32)
    card = mock.Mock(train_counts=[1] * len(CLASSES.phases))
    with (
        mock.patch.multiple(
            FeatureCache,
            __init__=lambda *_: None,
            training_tokens=lambda _, given, required=False: [tokens.__getitem__] * len(given),
        ),
        mock.patch.object(Recording, "samples"),
        mock.patch.multiple(
            self_training,
            _source_recordings=lambda *_: [recording],
            weights_of=Path,
            read_card=lambda _: card,
        ),
        mock.patch.object(sequence, "extract", return_value=[(video, seconds, features)]),
        mock.patch.object(soft_labels, "teacher_scores", return_value=[{}]),
        # These read or move values once, before any step.
        mock.patch("torch.equal", return_value=True),
        mock.patch("torch.nn.Module.cpu"),
    ):
        return kind(StageContext(stage, model.to(META.place), teachers, corpus, machine))


def rehearse_step(name, config):
    """Take an objective's update on the meta device: forward, loss, backward and the optimiser."""
    objective = build_objective(name, config, Machine(config.runtime, META, ALONE))
    batches = objective.batches(0, 0)
    parts = [
        {name: torch.from_numpy(array).to(META.place) for name, array in next(batches)[0].items()}
        for _ in range(objective.accumulate)
    ]
    # torch does not list the meta device among those that have fused kernels.
    with (
        mock.patch.object(import_module("torch.optim.adam"), "_device_dtype_check_for_fused"),
        mock.patch("torch.nn.utils.clip_grad._device_has_foreach_support", return_value=True),
    ):
        updater = Updater(objective)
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
            outputs = model.run_head(model.encode(pixels), index)
    scores = outputs[model.task.level]
    # Logits in bf16 would tie, and blur the ranking that AP is made of.
    assert (scores.device, scores.dtype) == (CUDA.place, torch.float32)


def rehearse_sequence(config):
    """Run a sequence model over a whole video and, if it streams, for two steps of a stream."""
    model = build_model(config)
    sequence = attach_sequence(model, config).eval().to(META.place)
    features = torch.empty(1, SECONDS, model.feature_width, device=META.place)
    lengths = torch.empty(1, dtype=torch.int64, device=META.place)
    with torch.no_grad(), DeviceOnly():
        logits, state = (
            None if sequence.decodes_on_host else sequence(features, lengths)[:, -1],
            None,
        )
        for second in range(2 if sequence.causal or sequence.streams else 0):
            logits, state = sequence.step(features[:, second], state)
    if sequence.causal or sequence.streams or not sequence.decodes_on_host:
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
