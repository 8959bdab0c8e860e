"""What is said on machines whose card cannot be used. The driver's tool is a script here."""

import json
from pathlib import Path
from unittest import mock

import pytest
import torch
from command import TINY, fake_program, refused, sets, spirit
from footage import write_folder
from spirit.config.experiments import load_config
from spirit.config.schema import Runtime
from spirit.data.labels.classes import published
from spirit.errors import InputError
from spirit.inference import Predictor, Stream
from spirit.models.create import random_model
from spirit.models.weights import save_model
from spirit.training.runtime import nvidia, processes
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from spirit.training.runtime.tuning import tune

GPU = Device(torch.device("cuda", 0), True)


@pytest.fixture
def machine(monkeypatch):
    """Return a function that gives the machine a card, an nvidia-smi and a build of torch."""

    def set_up(smi, cuda="13.0", vendor="0x10de"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setenv("PATH", str(Path("bin").absolute()))
        if smi:
            fake_program("nvidia-smi", smi)
        (card := Path("pci/0000:01:00.0")).mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor}\n")
        (card / "class").write_text("0x030200\n")
        monkeypatch.setattr(nvidia, "PCI_DEVICES", card.parent)

    return set_up


@pytest.mark.parametrize(
    ("smi", "cuda", "message"),
    [
        ("echo NVIDIA A100, 535.183.01", "13.0", r"A100.*driver 580.*535\.183\.01.*bootstrap"),
        ("echo NVIDIA A100, 580.65.06", None, "A100.*CPU alone.*bootstrap"),
        ("echo NVIDIA A100, 535.183.01", "12.6", "A100.*CUDA_VISIBLE_DEVICES"),
        ("echo Driver/library version mismatch; exit 18", "13.0", "version mismatch.*reboot"),
        (None, "13.0", "nvidia-smi is not installed.*--gpus all"),
    ],
)
def test_a_card_that_cannot_be_used_stops_the_work(machine, monkeypatch, smi, cuda, message):
    machine(smi, cuda)
    with pytest.raises(InputError, match=message + ".*set the device to cpu"):
        Device.choose(Runtime())
    assert not Device.choose(Runtime(device="cpu")).is_cuda
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not Device.choose(Runtime()).is_cuda


@pytest.mark.parametrize(
    ("smi", "vendor"), [(None, "0x8086"), ("echo No devices were found; exit 6", "0x10de")]
)
def test_without_a_card_for_this_job_the_cpu_is_taken(machine, smi, vendor):
    machine(smi, vendor=vendor)
    assert not Device.choose(Runtime()).is_cuda


def test_a_card_that_the_build_has_no_code_for_stops_the_work(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    with (
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
        ),
        mock.patch.object(torch, "ones", side_effect=error),
        pytest.raises(InputError, match=r"no kernel image.*has no code for it.*bootstrap"),
    ):
        Device.choose(Runtime())


def test_refusing_fp16_gives_the_reason():
    assert "overflow" in refused("train", "demo", *sets("runtime.precision=fp16"))
    for kind in (Predictor, Stream):
        with pytest.raises(InputError, match=r"precision = 'fp16'.*overflow.*use bf16"):
            kind("run", precision="fp16")


def test_tf32_is_on_unless_fp32_is_asked_for():
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    try:
        for precision, allowed in (("auto", True), ("fp32", False), ("bf16", True)):
            Machine(Runtime(precision=precision), GPU, processes.ALONE)
            assert matmul.allow_tf32 == cudnn.allow_tf32 == allowed
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def test_a_hung_gpu_is_waited_for_less_long_than_a_process_that_packs(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(processes, "shared_interface", lambda *_: None)
    monkeypatch.setattr(processes, "distributed", distributed := mock.Mock())
    distributed.rendezvous.return_value = iter([(None, 0, 2)])
    with processes.joining(GPU):
        nccl, host = distributed.init_process_group.call_args, distributed.new_group.call_args
    assert nccl.args == ("nccl",)
    assert nccl.kwargs["timeout"].total_seconds() <= 3600 < host.kwargs["timeout"].total_seconds()


@pytest.mark.parametrize(
    ("smi", "cuda", "capability", "compiles"),
    [
        ("echo NVIDIA A100, 470.182.03", "11.8", (8, 0), False),
        ("echo NVIDIA A100, 535.183.01", "11.8", (8, 0), True),
        (None, "11.8", (8, 0), False),
        (None, "12.6", (8, 0), True),
        ("echo Tesla P100, 535.183.01", "12.6", (6, 0), False),
    ],
)
def test_nothing_is_compiled_where_triton_cannot_run(
    machine, monkeypatch, smi, cuda, capability, compiles
):
    machine(smi, cuda)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch, "compile", mock.Mock())
    model = random_model(load_config("allcenters", TINY), published("multibypass"))
    tune(model, Machine(Runtime(), GPU, ALONE))
    assert torch.compile.called == compiles


def test_the_challenge_entry_writes_results_on_a_driver_that_is_too_old(machine, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    model = random_model(load_config("allcenters", TINY), published("multibypass"))
    save_model(model, Path("w.safetensors"))
    write_folder(Path("data/videos/C1V1"), range(3), "jpg")
    machine("echo NVIDIA A100, 470.182.03", "12.6")
    command = "challenge", "w.safetensors", "--data", "data", "--out", "p.json"
    assert "driver 525" in refused(*command, "--device", "cuda")
    assert "Predicting on the CPU" in spirit(*command).stderr
    assert [len(row) for row in json.loads(Path("p.json").read_text())["C1V1"].values()] == [85] * 3
