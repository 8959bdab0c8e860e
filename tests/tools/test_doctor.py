import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from command import DINOV3, TINY, invoke, sets
from spirit.tools.bench import model as bench
from spirit.tools.bench import trials
from spirit.tools.doctor import checks
from spirit.tools.doctor.small_model import PLAIN, Mismatch
from spirit.training.runtime import fallbacks
from spirit.training.runtime.cuda_graphs import CudaGraphed
from spirit.training.runtime.devices import Device


def no_compiler(graph, inputs):
    raise OSError("Python.h: No such file or directory")


def wrong_compiler(graph, inputs):
    return lambda *tensors: [1.1 * output for output in graph(*tensors)]


@pytest.mark.parametrize(
    ("backend", "status", "detail"),
    [
        ("eager", "passed", "of plain fp32"),
        (no_compiler, "failed", "Python.h"),
        (wrong_compiler, "failed", "off by"),
    ],
)
@pytest.mark.slow
def test_each_path_is_reported_as_passed_failed_or_not_run(backend, status, detail, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(fallbacks, "failures", {})
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    result = invoke("doctor", "--run", "--json")
    report = json.loads(result.stdout)
    outcomes = {check["name"]: check for check in report["checks"]}
    assert {name: check["status"] for name, check in outcomes.items()} == {
        "bf16": "passed",
        "compile": status,
        **dict.fromkeys(["fp32", "copy stream", "ddp", "graphs"], "not run"),
    }
    assert detail in outcomes["compile"]["detail"]
    assert result.exit_code == (1 if status == "failed" else 0)
    assert report["packages"]["torch"] == torch.__version__


def test_the_copy_check_sees_a_batch_that_is_overwritten(monkeypatch):
    assert "arrived whole" in checks.check_copy_stream(PLAIN)
    feed = Device.feed
    monkeypatch.setattr(Device, "feed", lambda *given: ((t, k - 1) for t, k in feed(*given)))
    with pytest.raises(Mismatch, match="did not arrive"):
        checks.check_copy_stream(PLAIN)


def test_the_graph_check_sees_a_replay_of_a_stale_frame(monkeypatch):
    assert "in bf16" in checks.check_graphs(Device(PLAIN.place, bf16=True))
    streamed = checks._streamed

    def stale(self, argument):
        return self._run(vars(self).setdefault("first", argument))

    def stale_after_the_reference(path, device):
        scores = streamed(path, device)
        monkeypatch.setattr(CudaGraphed, "__call__", stale)
        return scores

    monkeypatch.setattr(checks, "_streamed", stale_after_the_reference)
    with pytest.raises(Mismatch, match="off by"):
        checks.check_graphs(PLAIN)


@pytest.mark.slow
def test_the_ddp_check_passes_over_gloo():
    assert checks.check_ddp(PLAIN, 2).startswith("2 processes")


@pytest.mark.slow
def test_a_benchmark_prints_the_figures_that_it_has(monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(trials.Trial, "training", out_of_memory)
    monkeypatch.setattr(bench, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(bench, "FRAMES", 20)
    measured = bench.measure("allcenters", TINY, 1)
    assert measured["ours"]["failed"] == {"training": "CUDA out of memory"}
    assert set(measured["gain"]) == {"gmacs_per_prediction", "eval_per_second", "latency_ms"}
    rows = {line.split(",")[0].strip(): line for line in bench.as_text(measured).splitlines()}
    assert "n/a" in rows["Training step"] and "n/a" not in rows["Latency"]


def in_a_process(*arguments):
    command = [sys.executable, "-m", "spirit", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=1200).stdout)


@pytest.mark.cuda
def test_every_tuned_path_passes_on_this_gpu():
    report = in_a_process("doctor", "--run")
    expected = dict.fromkeys(["fp32", "bf16", "compile", "copy stream", "ddp", "graphs"], "passed")
    if len(report["gpus"]) < 2:
        expected["ddp"] = "not run"
    if report["gpus"] and report["gpus"][0]["precision"] != "bf16":
        expected["bf16"] = "not run"
    assert {check["name"]: check["status"] for check in report["checks"]} == expected, report


@pytest.mark.cuda
def test_the_benchmark_reaches_its_end_on_this_gpu():
    small = sets(*TINY, *DINOV3, "runtime.device=cuda")
    measured = in_a_process("bench", "model", "allcenters", *small, "--steps", "2")
    assert measured["ours"]["failed"] == measured["ours"]["fallbacks"] == {}
    assert measured["baseline"]["failed"] == {}
