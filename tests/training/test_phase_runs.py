import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from command import refused, results, sets, spirit
from footage import remux
from safetensors.torch import load_file
from spirit.data.sources import stores
from spirit.models.recogniser import Recogniser


def backbone(run):
    return {
        k: v
        for k, v in load_file(Path(run, "weights.safetensors")).items()
        if k.startswith("backbone.")
    }


def same(a, b):
    return all(torch.equal(a[key], b[key]) for key in a)


def test_eval_and_score_repeat_the_result_of_training(phase_run, phase_data):
    trained = json.loads((phase_run / "eval/test/results.json").read_text())
    scored = results(
        "score", phase_run / "eval/test/predictions", "--data", phase_data, "--format", "table"
    )
    assert results("eval", phase_run, "--out", "again") == trained
    assert scored["by_video"] == trained["by_video"]
    assert scored["protocol"]["mode"] == "online"


def test_another_sequence_model_opens_no_store_and_encodes_no_frame(phases, monkeypatch):
    spirit(*phases, "--out", "first")
    monkeypatch.delattr(Recogniser, "frozen")
    monkeypatch.delattr(Recogniser, "encode_for")
    monkeypatch.delattr(stores, "open_packed")
    assert (
        results(*phases, *sets("sequence.model=bigru"), "--out", "run")["protocol"]["mode"]
        == "offline"
    )
    assert same(backbone("run"), backbone("first"))


@pytest.mark.slow
def test_a_changed_backbone_video_or_cache_file_is_extracted_again(
    phases, phase_data, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "cache"))
    command = [*phases, *sets(f"data.root={shutil.copytree(phase_data, 'data')}")]

    def extracted(*more):
        lines = spirit(*command, *more).stderr.splitlines()
        return sum(line.startswith("Encoding") for line in lines)

    assert extracted() == 5
    os.utime("data/videos/a05.mp4", (0, 0))
    assert extracted() == 0
    shutil.move(remux("data/videos/a05.mp4", "other.mp4", shift=1), "data/videos/a05.mp4")
    assert extracted() == 1
    before = results("eval")
    for path in tmp_path.rglob("*.features.npy"):
        path.write_bytes(path.read_bytes()[:300])
    assert results(*command) | {"run": before["run"]} == before
    assert extracted(*sets("train.seed=1")) == 5


@pytest.mark.slow
def test_a_grid_ends_in_one_table_over_seeds(phases):
    grid = sets("sweep.sequence.model=[tcn,transformer]", "sweep.train.seed=[0,1]")
    result = spirit(*phases, *grid, *sets("train.lr=0.0021"), "--out", "grid")
    assert result.stderr.count("classifier 1/1") == 2
    _, tcn, transformer = result.stdout.splitlines()[:3]
    assert (tcn.split()[0], tcn.split()[-3]) == ("tcn", "online")
    assert "±" in transformer and "offline" in transformer


def adapt(method, phase_run, root, *more):
    lists = "data.train=[a01,a02]", "data.val=[a03]", "data.test=[a04,a05]"
    settings = (
        f"train.init={phase_run}",
        f"data.root={root}",
        "train.epochs=1",
        "sequence.epochs=1",
        *lists,
    )
    return ["train", f"adapt-{method}", *sets(*settings, "runtime.device=cpu", *more)]


@pytest.mark.slow
def test_each_adaptation_changes_what_it_should(phase_run, phase_data):
    source = json.loads((phase_run / "eval/test/results.json").read_text())
    assert results(*adapt("none", phase_run, phase_data))["by_video"] == source["by_video"]
    spirit(*adapt("frozen", phase_run, phase_data), "--out", "frozen")
    assert same(backbone("frozen"), backbone(phase_run))
    spirit(*adapt("finetune", phase_run, phase_data, "model.frozen_blocks=0"), "--out", "tuned")
    old, new = backbone(phase_run), backbone("tuned")
    moved = [
        not torch.equal(*(own[f"backbone.net.blocks.{k}.mlp.fc1.weight"] for own in (old, new)))
        for k in (0, 1)
    ]
    assert moved == [False, True]


@pytest.mark.slow
def test_the_unsupervised_step_sees_no_label_of_the_new_hospital(phase_run, phase_data):
    shutil.copytree(phase_data, "other")
    text = Path("other/phases.csv").read_text()
    Path("other/phases.csv").write_text(
        text.replace("exposure", "closure").replace("first", "second")
    )
    for root, run in ((phase_data, "right"), ("other", "wrong")):
        spirit(*adapt("unsupervised", phase_run, root, "adapt.threshold=0"), "--out", run)
    assert same(backbone("right"), backbone("wrong"))
    assert not same(backbone("right"), backbone(phase_run))


@pytest.mark.parametrize("method", ["none", "unsupervised"])
def test_methods_that_keep_the_classes_refuse_others(method, phase_run, phase_data):
    shutil.copytree(phase_data, "other", ignore=shutil.ignore_patterns("classes.json"))
    Path("other/phases.csv").write_text(
        Path("other/phases.csv").read_text().replace("closure", "tea")
    )
    assert "'tea'" in refused(*adapt(method, phase_run, "other"))
