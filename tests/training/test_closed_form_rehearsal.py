"""The closed-form fit on a pretended GPU.

The fit needs values, which meta tensors lack. So its tensors stay on the CPU, and carry a mark
that says that they are on the GPU. Mixing marked and unmarked ones fails as it would with CUDA.
"""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from command import DINOV3, HEAD
from footage import write_folder
from rehearsal import CLASSES, build_model, configure
from spirit.config.schema import Stage
from spirit.data.records import Video
from spirit.data.sampling import Recording
from spirit.loader import open_frames
from spirit.models.heads import prototypes
from spirit.models.heads.spirit import plus
from spirit.tools.bench.trials import OneVideo
from spirit.training.objectives import closed_form
from spirit.training.objectives.base import StageContext
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
SECONDS = 24


def is_on_gpu(tensor):
    return getattr(tensor, "on_pretended_gpu", False)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class PretendedGPU(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = args, kwargs or {}
        inputs = tensors_in(given)
        on_gpu = any(map(is_on_gpu, inputs))
        if function == Tensor.device.__get__:
            return GPU if on_gpu else CPU
        if function is Tensor.cpu:
            return args[0].clone()
        if on_gpu and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("a tensor on the GPU cannot become an array")
        # CUDA copies from the host, and takes indices and single numbers from there.
        takes_host = function in (Tensor.copy_, Tensor.__getitem__) and is_on_gpu(args[0])
        if on_gpu and not takes_host and any(t.ndim and not is_on_gpu(t) for t in inputs):
            raise RuntimeError(f"{function.__name__} is given tensors on two devices")
        moves = any(value is GPU for value in tree_leaves(given))
        args, kwargs = tree_map(lambda value: CPU if value is GPU else value, given)
        result = function(*args, **kwargs)
        if moves and function is Tensor.to:
            result = result.clone()
        for tensor in tensors_in(result) if on_gpu or moves else ():
            tensor.on_pretended_gpu = True
        return result


def fitted_weights(head, place):
    rng, seconds = np.random.default_rng(0), np.arange(SECONDS)
    small = "model.pretrained=false", "data.size=[32,32]", "model.frozen_blocks=all"
    config = configure("allcenters", *DINOV3, *HEAD, *small, f"model.head={head}")
    model, folder = build_model(config), write_folder(Path(f"{place.type}-frames"), seconds)
    video = Video("a", folder, seconds, rng.random((SECONDS, len(CLASSES.ontology.triplets))) < 0.1)
    corpus = OneVideo(config, Recording(video, open_frames(folder, size=(32, 32)), 1))
    tokens = rng.random((SECONDS, *model.tokeniser.shape), np.float32)
    machine = Machine(config.runtime, Device(place, bf16=False), ALONE)
    for buffer in model.buffers():
        buffer.on_pretended_gpu = place is GPU

    def videos(_, corpus, part):
        return [(recording, tokens.__getitem__) for recording in corpus.recordings(part)]

    with mock.patch.object(closed_form.ClosedForm, "_videos", videos), PretendedGPU():
        stage = Stage(objective="closed-form")
        closed_form.ClosedForm(StageContext(stage, model, [], corpus, machine))
    return model.head.state_dict()


@pytest.fixture(autouse=True)
def few_prototypes(monkeypatch):
    class Few(prototypes.PrototypeOptions):
        prototypes: int = 16

    monkeypatch.setattr(prototypes.PrototypeHead, "Options", Few)
    monkeypatch.setattr(plus, "PrototypeOptions", Few)


@pytest.mark.parametrize("head", ["prototypes", "spirit-plus"])
def test_the_fit_never_mixes_devices_and_gives_the_weights_that_the_cpu_does(head):
    torch.manual_seed(0)
    on_gpu = fitted_weights(head, GPU)
    torch.manual_seed(0)
    torch.testing.assert_close(on_gpu, fitted_weights(head, CPU), rtol=0, atol=0)
    assert all(rows.any() for key, rows in on_gpu.items() if key.endswith("regressions.ivt.weight"))


def test_the_rehearsal_sees_a_tensor_that_is_left_on_the_host(monkeypatch):
    def scale_on_host(_, codes):
        return torch.ones(codes.shape[1])

    monkeypatch.setattr(prototypes.Codebook, "scale_of", scale_on_host)
    with pytest.raises(RuntimeError, match="two devices"):
        fitted_weights("prototypes", GPU)
