"""Running the `spirit` command, and settings that shrink a config."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner
from spirit.cli import main

REPOSITORY = Path(__file__).parent.parent
BACKBONE = (
    "model.backbone=test_vit",
    "model.backbone_options={depth=2, patch_size=8, embed_dim=32}",
    "model.pretrained=false",
    "model.frozen_blocks=1",
    "data.size=[32,32]",
    "train.epochs=1",
    "runtime.device=cpu",
)
# The paper's backbone family, at a small size.
DINOV3 = (
    "model.backbone=vit_small_patch16_dinov3_qkvb",
    "model.backbone_options={depth=2, embed_dim=32, num_heads=2}",
    "model.frozen_blocks=1",
)
HEAD = ("model.text=learned", "model.grid=2", "model.width=16", "model.pair_width=16")
SMALL_RDV = (
    "model.backbone=test_resnet",
    "model.head_options={layers=2, width=4}",
    "model.pretrained=false",
    "data.size=[64,64]",
    "train.epochs=1",
)
TINY = (*BACKBONE, *HEAD, "data.clip_len=3", "train.batch_size=8", "train.lr=1e-3")
TINY_PHASES = (*BACKBONE, "train.batch_size=32", "sequence.epochs=2")


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def spirit(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result


def results(*arguments):
    return json.loads(spirit(*arguments, "--json").stdout)


def refused(*arguments):
    """Return the message of a command that must fail, without a traceback."""
    result = invoke(*arguments)
    assert result.exit_code != 0, result.output
    assert "Error: " in result.stderr
    return result.stderr


def python(code, *arguments, **options):
    """Run code in a fresh interpreter, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    done = subprocess.run(
        [*command, "-m", "spirit", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def fake_program(name, script):
    """Write a shell script into ./bin, which a test then puts on its PATH."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
    Path("bin", name).chmod(0o755)
