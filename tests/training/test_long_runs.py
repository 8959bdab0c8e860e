import errno
import json
import os
import signal
from pathlib import Path

import pytest
import torch
from command import invoke, refused, results, sets, spirit, torchrun
from filelock import FileLock
from safetensors.torch import load_file
from spirit.models.losses.cross_entropy import CrossEntropy
from spirit.training.optimiser import Updater

TWO_STAGES = sets("distill.enabled=true", "train.epochs=2", "runtime.save_minutes=0")
NO_NOISE = sets("model.dropout=0", "train.optimizer=sgd", "train.lr=0.05", "train.select=last")


def weights(run):
    return load_file(Path(run) / "weights.safetensors")


def assert_same(a, b, tolerance=0):
    torch.testing.assert_close(weights(a), weights(b), atol=tolerance, rtol=0)


class Killed(BaseException):
    pass


def killing(monkeypatch, after):
    """Die just before the `after`th file would take its place, leaving it half-written."""
    real, calls = Path.replace, iter(range(after - 1, -1, -1))

    def replace(partial, path):
        if next(calls, 1) == 0:
            partial.with_name(f".0.partial.{path.name}").write_bytes(partial.read_bytes()[:50])
            raise Killed
        return real(partial, path)

    monkeypatch.setattr(Path, "replace", replace)


@pytest.mark.parametrize("task", ["triplets", "phases"])
@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_one_that_was_not(
    task, request, monkeypatch, tmp_path
):
    more = TWO_STAGES if task == "triplets" else sets("train.epochs=2", "runtime.save_minutes=0")
    command = [*request.getfixturevalue(task), *more]
    spirit(*command, "--out", "whole")
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "another cache"))
    deaths = 0
    while True:
        with monkeypatch.context() as patch:
            # Lives grow longer, since an evaluation's files are written again as a whole.
            killing(patch, after=(7, 2, 5, 12, 3)[deaths % 5] + deaths // 5)
            try:
                spirit(*command, "--out", "broken", "--resume")
                break
            except Killed:
                deaths += 1
                assert deaths < 50
    assert deaths >= 8
    assert_same("whole", "broken")
    for name in ("metrics.jsonl", "eval/test/results.json"):
        broken = Path("broken", name).read_text().replace('/broken"', '/whole"')
        assert broken == Path("whole", name).read_text()
    assert {p.name for p in Path("whole").iterdir()} == {p.name for p in Path("broken").iterdir()}


def at_step(monkeypatch, wanted, action):
    real = Updater.step

    def step(self, parts, number):
        if number == wanted:
            action()
        return real(self, parts, number)

    monkeypatch.setattr(Updater, "step", step)


def test_sigterm_saves_first_and_the_run_folder_alone_resumes(triplets, triplet_run, monkeypatch):
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda: os.kill(os.getpid(), signal.SIGTERM))
        assert invoke(*triplets, *sets("train.epochs=2"), "--out", "run").exit_code == 143
    assert "add --resume" in refused(*triplets, "--out", "run")
    assert "train.epochs = 2, not 1" in refused(*triplets, "--out", "run", "--resume")
    assert "resuming epoch 1 after step 3" in spirit("train", "run", "--resume").stderr
    assert_same("run", triplet_run)


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_state_whole(triplets, triplet_run, monkeypatch):
    command, real = (
        [*triplets, *sets("train.epochs=2", "runtime.save_minutes=0"), "--out", "run"],
        torch.save,
    )

    class Full:
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        flush = close = lambda _: None

    with monkeypatch.context() as patch:
        at_step(
            patch, 3, lambda: patch.setattr(torch, "save", lambda content, _: real(content, Full()))
        )
        assert "state-train.pt: cannot be written: No space left" in refused(*command)
    assert "after step 3" in spirit(*command, "--resume").stderr
    assert_same("run", triplet_run)


def test_a_loss_that_is_not_finite_names_its_step_and_videos(triplets, monkeypatch):
    real = CrossEntropy.forward
    at_step(
        monkeypatch,
        4,
        lambda: monkeypatch.setattr(CrossEntropy, "forward", lambda *a: real(*a) / 0),
    )
    message = refused(*triplets, *sets("data.train=[C1V1]", "train.batch_size=2"), "--out", "run")
    assert "not finite at step 5 (epoch 1), on C1V1" in message
    assert not list(Path("run").glob("*.safetensors"))


def test_a_finished_run_is_never_overwritten(triplets, triplet_run):
    before = (triplet_run / "weights.safetensors").stat().st_mtime_ns
    assert "holds a finished run" in refused(*triplets, "--out", triplet_run)
    assert "AP_IVT" in spirit("train", triplet_run, "--resume").stdout
    assert (triplet_run / "weights.safetensors").stat().st_mtime_ns == before


def test_a_folder_in_which_nothing_was_trained_can_be_used_again(triplets):
    refused(*triplets, *sets("model.backbone=absent"), "--out", "run")
    assert "AP_IVT" in spirit(*triplets, "--out", "run").stdout


def test_two_processes_cannot_train_one_folder(triplets):
    Path("run").mkdir()
    with FileLock("run/.lock"):
        assert "another process" in refused(*triplets, "--out", "run")


UNLEARNING = """
from spirit import extend
from torch.nn.functional import binary_cross_entropy_with_logits


class Unlearning(extend.Loss):
    '''After 20 steps it asks for the opposite of each label, and is higher than ever before.'''

    steps = 0

    def forward(self, outputs, labels):
        self.steps += 1
        if self.steps <= 20:
            return binary_cross_entropy_with_logits(outputs["ivt"], labels["ivt"])
        return 10 + binary_cross_entropy_with_logits(outputs["ivt"], 1 - labels["ivt"])
"""


@pytest.mark.parametrize("rule", ["val", "train-loss", "last"])
@pytest.mark.slow
def test_the_selected_epoch_is_kept(triplets, rule):
    Path("loss.py").write_text(UNLEARNING)
    settings = "train.epochs=5", "train.lr=0.03", "train.loss=loss.py:Unlearning"
    settings += "data.val=[C2V2,C1V3,C2V3]", "data.test=[]", "train.warmup_epochs=0"
    spirit(*triplets, *sets(*settings, f"train.select={rule}"), "--out", "run")
    rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    epochs = [row for row in rows if "val" in row]
    selected = {
        "val": max(epochs, key=lambda row: row["val"]),
        "train-loss": min(epochs, key=lambda row: row["train_loss"]),
        "last": epochs[-1],
    }
    assert selected["val"]["val"] > epochs[-1]["val"] + 0.01
    assert selected["train-loss"] is not epochs[-1]
    scored = results("eval", "run", "--split", "val", "--trust-code")["ap"]["ivt"]
    # Validation ranks logits, and eval ranks scores, of which the most extreme are tied.
    assert scored == pytest.approx(selected[rule]["val"], abs=1e-3)


@pytest.mark.slow
def test_accumulation_and_checkpointing_change_no_update(triplets):
    command = [*triplets, *NO_NOISE, *sets("distill.enabled=true")]
    spirit(*command, "--out", "plain")
    spirit(
        *command,
        *sets("runtime.accumulate=4", "runtime.checkpoint_activations=true"),
        "--out",
        "small",
    )
    assert_same("plain", "small", 1e-5)


@pytest.mark.parametrize("task", ["triplets", "phases"])
@pytest.mark.slow
def test_two_processes_make_the_updates_and_results_of_one(task, request):
    more = sets("distill.enabled=true", "runtime.accumulate=2")
    if task == "phases":
        # Three videos in batches of two leave a process without one. The sequence model has
        # dropout, so only the clip classifier is compared.
        more = sets("data.train=[a01,a02,a04]", "data.test=[a05]")
    command = [*request.getfixturevalue(task), *NO_NOISE, *more]
    alone = results(*command, "--out", "one")
    # One writer: a second JSON object on standard output would not parse.
    together = json.loads(torchrun(*command, "--out", "two", "--json"))
    one, two = (
        {k: v for k, v in weights(run).items() if "sequence" not in k} for run in ("one", "two")
    )
    torch.testing.assert_close(one, two, atol=1e-5, rtol=0)
    assert together["protocol"] == alone["protocol"]
    key = "ap" if task == "triplets" else "clip_classifier"
    torch.testing.assert_close(together[key], alone[key], atol=1e-3, rtol=0)


def test_tensorboard_gets_the_logged_values(triplets):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    spirit(*triplets, *sets("runtime.tensorboard=true"), "--out", "run")
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    (event,) = EventAccumulator("run/tensorboard/train").Reload().Scalars("val")
    assert (event.step, event.value) == (last["step"], pytest.approx(last["val"]))
