"""The paper's whole job, shrunk in size and data, on its tuned path."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import DINOV3, HEAD, python, sets
from footage import write_folder
from spirit.inference import Predictor
from spirit.training.runtime import nvidia

SHRUNK = (
    *DINOV3,
    "model.backbone_options={depth=2, embed_dim=32, num_heads=2, init_values=1.0}",
    *HEAD,
    "model.pretrained=false",
    "data.size=[32,32]",
    "data.clip_len=3",
    "data.train=[C1V1,C2V1]",
    "data.val=[C2V2]",
    "data.test=[C1V3]",
    "train.epochs=2",
    "train.batch_size=8",
    "train.lr=1e-3",
)
TUNED = (
    "runtime.precision=bf16",
    "runtime.compile=true",
    "runtime.checkpoint_activations=true",
    "runtime.accumulate=2",
    "runtime.eval_batch_size=4",
)
STREAM = """
import json, sys
from spirit.training.runtime import fallbacks
from spirit.inference import Stream
from spirit.loader import open_frames
stream = Stream("run", device=sys.argv[1], precision="bf16")
frames = open_frames("frames", size=stream.size).read(range(6))
print(json.dumps([stream.push(frame, k).tolist() for k, frame in enumerate(frames)]))
assert not fallbacks.failures
"""


def spirit_in(processes, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*(command if processes > 1 else [sys.executable]), "-m", "spirit", *arguments]
    environment = os.environ | {"TORCH_LOGS": "recompiles", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, env=environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.slow
def test_the_papers_job_trains_evaluates_and_streams_as_tuned(device, triplet_data):
    processes = 2
    if device == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        processes = min(2, len(visible.split(",") if visible else nvidia.find_cards().names))
    settings = sets(f"data.root={triplet_data}", *SHRUNK, *TUNED, f"runtime.device={device}")
    if device == "cpu":
        # Compiling these two parts for a CPU would take minutes.
        settings += sets("model.pic=false", "model.tgr=false")
    trained = spirit_in(processes, "train", "allcenters-ts", *settings, "--out", "run", "--json")
    assert f"on {device} in bf16" in trained.stderr
    assert "Going on without" not in trained.stderr
    # Four versions per padded count: the frozen block, and the trained one with gradients, without
    # them and in evaluation. Two processes meet one count, and one alone meets more. The teacher's
    # head, the student's head and the loss add one each. The first version is no recompilation.
    versions = set(re.findall(r"\[(\d+/\d+)\] \[__recompiles\] Recompiling", trained.stderr))
    assert 1 <= len(versions) <= (6 if processes == 2 else 14), trained.stderr

    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    for stage in ("teacher", "student"):
        first, last = (r["train_loss"] for r in rows if r["stage"] == stage and "train_loss" in r)
        assert last < first
    assert 0 < json.loads(trained.stdout)["ap"]["ivt"] <= 1

    write_folder(Path("frames"), range(6))
    expected = Predictor("run", device="cpu", precision="fp32").predict("frames").values
    np.testing.assert_allclose(json.loads(python(STREAM, device)), expected, atol=0.02)
