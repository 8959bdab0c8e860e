"""A head, a loss, a sequence model and a backbone, each one file outside the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from command import REPOSITORY, refused, results, sets, spirit
from safetensors.torch import load_file
from spirit.errors import Stopped
from spirit.inference import InputError, Predictor, Stream
from spirit.loader import open_frames
from spirit.models.card import read_card
from spirit.training.optimiser import Updater

EXAMPLE = REPOSITORY / "examples/own_head.py"
HEAD = sets("model.head=idea.py:Head", "model.head_options.width=8")
# Running the file leaves a mark in the working directory.
MARK = '\nopen("ran", "w").close()\n'

LOSS = """
import torch
from spirit import extend

class Constant(extend.Loss):
    class Options(extend.Options):
        value: float = 1

    def __init__(self, context, options):
        super().__init__(context, options)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, outputs, labels):
        self.calls += 1
        return sum(0 * outputs[level].sum() for level in labels) + self.options.value * self.calls
"""
SEQUENCE = """
import torch
from spirit import extend

class RunningMean(extend.SequenceModel):
    def __init__(self, width, classes, options):
        super().__init__(width, 2 * width, classes)

    def encode_next(self, features, state):
        total, count = state or (0, 0)
        sums = total + features.cumsum(dim=1)
        counts = count + torch.ones_like(features).cumsum(dim=1)
        return torch.cat([features, sums / counts], dim=2), (sums[:, -1:], counts[:, -1:])
"""
BACKBONE = """
from spirit import extend
from torch import nn

class Tiny(extend.ImageEncoder):
    class Options(extend.Options):
        channels: int = 4

    def __init__(self, options):
        super().__init__(options)
        self.first = nn.Conv2d(3, 5, 4, stride=4)
        self.second = nn.Conv2d(5, options.channels, 2, stride=2)

    def forward(self, images):
        return self.second(self.first(images).relu())
"""
STAGED_HEAD = """
import torch
from spirit import extend

class Both(extend.Head):
    grid, stages = None, (0, -1)

    def __init__(self, context, options):
        super().__init__(context, options)
        assert list(context.shapes) == [(5, 8, 8), (6, 4, 4)]
        self.outputs, self.feature_width = [context.main_level], 3
        self.embed = torch.nn.Linear(11, 3)
        self.classify = torch.nn.Linear(3, len(context.classes[context.main_level]))

    def forward(self, tokens, index):
        means = [maps.mean(dim=(2, 3)) for maps in self.feature_maps(tokens[index[:, -1]])]
        feature = self.embed(torch.cat(means, dim=1))
        return {self.outputs[0]: self.classify(feature), "feature": feature}

    def losses(self, outputs, labels):
        return {"offset": 0 * outputs["feature"].sum() + 100}
"""


def streamed(run, video):
    stream = Stream(run, trust_code=True)
    frames = open_frames(video, stream.fps, stream.size)
    return [stream.push(frames.read([k])[0], number) for k, number in enumerate(frames.numbers)]


def logged(run, stage):
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [row["train_loss"] for row in rows if row["stage"] == stage and "train_loss" in row]


def stop_at(monkeypatch, step):
    """Stop a run once, as a kill would, at this update."""
    real = Updater.step

    def stopping(self, parts, number):
        if number == step:
            monkeypatch.setattr(Updater, "step", real)
            raise Stopped(15)
        return real(self, parts, number)

    monkeypatch.setattr(Updater, "step", stopping)


@pytest.fixture(scope="module")
def their_run(triplets, tmp_path_factory):
    """A run with a head of its own, whose original file is gone."""
    folder = tmp_path_factory.mktemp("theirs")
    shutil.copy(EXAMPLE, folder / "idea.py")
    head = sets(f"model.head={folder}/idea.py:Head", "model.head_options.width=8")
    spirit(*triplets, *head, "--out", folder / "run")
    (folder / "idea.py").unlink()
    return folder / "run"


def test_a_head_evaluates_predicts_and_streams_from_the_runs_copy(their_run, triplet_data):
    run, video = shutil.copytree(their_run, "moved"), triplet_data / "videos/C1V3.mp4"
    assert Path(run, "code/idea.py").read_text() == EXAMPLE.read_text()
    trained = json.loads(Path(run, "eval/test/results.json").read_text())
    assert results("eval", run, "--trust-code")["ap"] == trained["ap"]
    spirit("predict", run, video, "--out", "scores.json", "--trust-code")
    predicted = list(json.loads(Path("scores.json").read_text())["C1V3"].values())
    np.testing.assert_allclose(streamed(run, video), predicted, atol=1e-5)
    parts = read_card(Path(run, "weights.safetensors")).model
    assert (parts.head, parts.head_options) == ("idea.py:Head", {"width": 8, "dropout": 0.1})


def test_no_way_of_opening_a_run_runs_its_code_unasked(their_run, triplets, triplet_data):
    run, video = Path(shutil.copytree(their_run, "run")), triplet_data / "videos/C1V3.mp4"
    for file in (run / "code/idea.py", Path("idea.py")):
        file.write_text(EXAMPLE.read_text() + MARK)
    for command in (
        ["eval", run],
        ["eval", run / "weights.safetensors", *sets(f"data.root={triplet_data}")],
        ["predict", run, video, "--out", "scores.json"],
        ["features", run, video, "--out", "features"],
        ["train", run, "--resume"],
        ["train", run / "config.toml"],
        [*triplets, *sets(f"train.init={run}")],
        [*triplets, *sets(f"distill.teacher={run}")],
    ):
        assert "--trust-code" in refused(*command), command
    for opener in (Predictor, Stream):
        with pytest.raises(InputError, match="trust_code=True"):
            opener(run)
    spirit("table", run)
    assert not Path("ran").exists()
    Stream(run, trust_code=True)
    assert Path("ran").exists()


def test_a_stored_reader_or_package_is_not_imported_unasked(triplet_run, monkeypatch):
    run = Path(shutil.copytree(triplet_run, "run"))
    Path("theirs.py").write_text(MARK)
    monkeypatch.syspath_prepend(Path.cwd())
    config = (run / "config.toml").read_text().replace('"multibypass"', '"theirs:Reader"')
    (run / "config.toml").write_text(config)
    assert "--trust-code" in refused("eval", run)
    assert "--trust-code" in refused("train", run, "--resume")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_head_resumes_to_the_same_weights_unless_its_file_has_changed(triplets, monkeypatch):
    shutil.copy(EXAMPLE, "idea.py")
    command = [*triplets, *HEAD, *sets("runtime.save_minutes=0")]
    spirit(*command, "--out", "whole")
    stop_at(monkeypatch, 3)
    with pytest.raises(AssertionError):
        spirit(*command, "--out", "run")
    Path("idea.py").write_text(EXAMPLE.read_text() + "# edited\n")
    assert "idea.py: has changed" in refused(*command, "--out", "run", "--resume")
    assert "resuming" in spirit("train", "run", "--resume", "--trust-code").stderr
    weights = [load_file(f"{run}/weights.safetensors") for run in ("whole", "run")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.slow
def test_a_head_trains_in_two_processes_as_in_one(triplets):
    shutil.copy(EXAMPLE, "idea.py")
    plain = sets("model.head_options.dropout=0", "train.optimizer=sgd", "train.lr=0.1")
    command = [*map(str, triplets), *HEAD, *plain]
    spirit(*command, "--out", "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, "-m", "spirit", *command, "--out", "two"], check=True, timeout=300)
    weights = [load_file(f"{run}/weights.safetensors") for run in ("one", "two")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_a_loss_from_a_package_keeps_its_state_over_a_resume(triplets, monkeypatch):
    Path("lab").mkdir()
    Path("lab/losses.py").write_text(LOSS)
    monkeypatch.syspath_prepend(Path.cwd())
    loss = sets("train.loss=lab.losses:Constant", "train.loss_options.value=2")
    command = [*triplets, *loss, *sets("runtime.save_minutes=0"), "--out", "run", "--resume"]
    stop_at(monkeypatch, 3)
    with pytest.raises(AssertionError):
        spirit(*command)
    spirit(*command)
    steps = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["step"]
    assert logged("run", "train") == [2 * np.mean(np.arange(1, steps + 1))]
    assert Path("run/code/lab.losses.py").read_text() == LOSS
    # Its weights need no code, so anyone can use them.
    spirit("eval", "run")


@pytest.mark.slow
def test_an_edited_loss_trains_a_new_classifier(phases):
    command = [*phases, *sets("train.loss=loss.py:Constant", "sequence.model=none")]
    reused = []
    for source in (LOSS, LOSS, LOSS.replace("0 *", "1e-3 *")):
        Path("loss.py").write_text(source)
        reused.append("reusing" in spirit(*command).stderr)
    assert reused == [False, True, False]


def test_an_edit_to_the_package_trains_a_new_classifier(phases, monkeypatch):
    from spirit.training.experiment import reuse

    spirit(*phases)
    assert "reusing" in spirit(*phases).stderr
    package = Path(shutil.copytree(reuse.PACKAGE, "package"))
    with (package / "models/losses/cross_entropy.py").open("a") as file:
        file.write("# edited\n")
    monkeypatch.setattr(reuse, "PACKAGE", package)
    monkeypatch.setattr(reuse, "_our_code", reuse._our_code.__wrapped__)
    assert "reusing" not in spirit(*phases).stderr


def test_a_sequence_model_streams_what_it_predicts(phases, phase_data):
    Path("mean.py").write_text(SEQUENCE)
    trained = results(*phases, *sets("sequence.model=mean.py:RunningMean"), "--out", "run")
    assert trained["protocol"]["mode"] == "online"
    video = phase_data / "videos/a04.mp4"
    predicted = Predictor("run", trust_code=True).predict(video).values
    np.testing.assert_allclose(streamed("run", video), predicted, atol=1e-4)


def test_a_backbone_feeds_a_head_that_reads_two_stages_and_adds_a_loss(phase_data):
    Path("tiny.py").write_text(BACKBONE)
    Path("both.py").write_text(STAGED_HEAD)
    Path("run.toml").write_text(
        f"""task = "phases"
data = {{ root = "{phase_data}", format = "table", size = [32, 32], clip_len = 2, test = ["a04"] }}
train = {{ epochs = 1, batch_size = 64 }}
sequence.epochs = 1
[model]
backbone = "tiny.py:Tiny"
backbone_options.channels = 6
frozen_blocks = 1
head = "both.py:Both"
"""
    )
    spirit("train", "run.toml", "--out", "run")
    assert 100 < logged("run", "classifier")[0] < 110
    video = phase_data / "videos/a04.mp4"
    predicted = Predictor("run", trust_code=True).predict(video).values
    np.testing.assert_allclose(streamed("run", video), predicted, atol=1e-4)
    stored = np.loadtxt("run/eval/test/predictions/a04-scores.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(stored[:, 1:], predicted[: len(stored)], atol=1e-4)


@pytest.mark.parametrize(
    ("edit", "setting", "cause"),
    [
        (("", ""), "model.head=idea.py:Hed", "has no class Hed; did you mean Head?"),
        (("", ""), "model.head=other.py:Head", "other.py: no such file"),
        (("", ""), "model.head=nowhere.idea:Head", "No module named 'nowhere'"),
        (("", ""), "model.head_options.widht=3", "did you mean width?"),
        (("(extend.Head)", "(nn.Module)"), "train.seed=0", "derives from spirit.extend.Head"),
        (("import torch\n", "import torch\n1 / 0\n"), "train.seed=0", "idea.py, line 11"),
        (("sum(dim=1)", "sum(dim=2)"), "train.seed=0", "not logits of shape [8, "),
    ],
)
def test_a_mistake_in_a_head_is_explained(triplets, edit, setting, cause):
    Path("idea.py").write_text(EXAMPLE.read_text().replace(*edit))
    assert cause in refused(*triplets, *sets("model.head=idea.py:Head", setting))
