"""Small datasets, and what happens to files and to runs by accident."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from command import BACKBONE, HEAD, invoke, sets
from footage import write
from safetensors.torch import load_file
from spirit.training.optimiser import Updater

IDS = "abcde"
LISTS = "data.train=[a,b]", "data.val=[c]", "data.test=[d,e]"
SHORT = "data.clip_len=2", "train.batch_size=4", "train.epochs=2", "data.format=table"
PHASES = ["train", "demo-phases", *sets(*BACKBONE, *SHORT, *LISTS, "sequence.epochs=3")]
TRIPLETS = ["train", "demo-plain", *sets(*BACKBONE, *HEAD, *SHORT, *LISTS)]
COMMANDS = {"phases": PHASES, "triplets": TRIPLETS}
HERE = sets("data.root=data")
FROZEN = sets("model.frozen_blocks=all", "train.augment=none")


def write_video(path, first):
    """Ten seconds. The index comes first, as from a recorder, so a cut-off copy still opens."""
    return write(path, 50, fps=5, first=first, movflags="faststart")


def write_dataset(root):
    for k, id in enumerate(IDS):
        write_video(root / f"{id}.mp4", 100 * k)
    rows = [
        f"{id},{row}"
        for id in IDS
        for row in ("0,5,access,grasper,hold,fat", "5,10,cut,hook,burn,liver")
    ]
    (root / "labels.csv").write_text(
        "\n".join(["video,start,end,phase,instrument,verb,target", *rows])
    )
    return root


def cut(path, share=0.6):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: int(len(content) * share)])


def zero(path, share=0.5, count=2048):
    """Lose a write in the middle of a file, whose length and date stay."""
    before = Path(path).stat()
    with Path(path).open("r+b") as file:
        start = file.seek(int(before.st_size * share))
        file.write(bytes(min(count, before.st_size - start)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@contextmanager
def before_update(wanted, action):
    """Act just before an update, counted from 0 over all stages and runs."""
    real, count = Updater.step, iter(range(10**6))

    def step(*arguments):
        if next(count) == wanted:
            action()
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Updater, "step", step)
        yield


def stop(*command, at):
    with before_update(at, lambda: os.kill(os.getpid(), signal.SIGTERM)):
        assert invoke(*command).exit_code == 143


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_weights(a, b):
    weights = [load_file(Path(run, "weights.safetensors")) for run in (a, b)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
