"""The layout of MS-TCN: features/, groundTruth/, mapping.txt and splits/."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tomllib
from command import refused, results, sets, spirit
from labelled import printed, write_files
from spirit import predict
from spirit.errors import InputError

RATE = "data.format_options.fps=15"


@pytest.fixture(autouse=True)
def layout():
    files = {"mapping.txt": "0 cut\n1 hold\n"}
    Path("d/features").mkdir(parents=True)
    for k in range(4):
        ids = np.repeat([1, 0], [150, 150 + 30 * k])
        noise = np.random.default_rng(k).normal(0, 0.1, (8, len(ids)))
        np.save(f"d/features/v{k}.npy", np.eye(8)[ids].T + noise)
        files[f"groundTruth/v{k}.txt"] = "".join(("cut\r\n", "hold\r\n")[id] for id in ids)
    for fold, tested in ((1, 3), (2, 0)):
        others = (f"v{k}.txt\n" for k in range(4) if k != tested)
        files[f"splits/train.split{fold}.bundle"] = "".join(others)
        files[f"splits/test.split{fold}.bundle"] = f"#bundle\n./groundTruth/v{tested}.txt\n"
    write_files(files, "d")


@pytest.mark.parametrize("format", ["table", "action-segmentation"])
def test_each_line_is_a_frame_at_the_rate_that_is_asked_for(format):
    assert "data.format_options.fps" in refused("data", "labels", "d", "--format", format)
    read = printed("d", "--format", format, *sets(RATE))
    assert read[:2] == ["v0,phase,0,10,hold", "v0,phase,10,20,cut"]


@pytest.mark.parametrize("rate", [RATE, "data.fps=15"])
def test_from_init_to_a_score_on_the_published_split(rate):
    spirit("init", "d", *sets(rate, "data.fold=2"))
    data = tomllib.loads(Path("spirit.toml").read_text())["data"]
    assert (data["split"], data["fold"]) == ("official", 2)
    scores = results("train", "spirit.toml", "--out", "run")
    assert scores["protocol"]["videos"] == ["v0"]
    assert scores["accuracy"] > 0.9


def test_a_fold_that_is_set_after_init_is_the_one_that_is_trained():
    spirit("init", "d", *sets(RATE))
    trained = spirit("train", "spirit.toml", *sets("data.fold=2"), "--out", "run")
    assert "ignored" not in trained.stderr
    assert results("eval", "run")["protocol"]["videos"] == ["v0"]


@pytest.mark.parametrize("choice", ["data.fold=2", "data.fold=1", "data.split=crossval"])
def test_a_choice_of_split_that_lists_would_override_is_refused(choice):
    spirit("init", "d", *sets(RATE, "data.split=random"))
    assert "remove those three lists" in refused("train", "spirit.toml", *sets(choice))


def test_a_fold_of_a_split_without_folds_is_refused():
    choice = sets("data.split=random", "data.fold=2")
    assert "has no folds" in refused("init", "d", *sets(RATE), *choice)
    spirit("init", "d", *sets(RATE))
    assert "has no folds" in refused("train", "spirit.toml", *choice)
    spirit("train", "spirit.toml", "--out", "run")
    assert "has no folds" in refused("eval", "run", *choice)


def test_another_root_is_scored_on_its_own_features():
    shutil.copytree("d", "swapped")
    for path in Path("swapped/features").iterdir():
        np.save(path, np.load(path)[[1, 0, *range(2, 8)]])
    spirit("init", "d", *sets(RATE))
    assert results("train", "spirit.toml", "--out", "run")["accuracy"] > 0.9
    assert results("eval", "run", *sets("data.root=swapped"))["accuracy"] < 0.6


def test_slips_in_predicting_are_refused():
    spirit("init", "d", *sets(RATE))
    spirit("train", "spirit.toml", "--out", "run")
    assert "not written as .xlsx" in refused("predict", "run", "d/features", "--out", "x.xlsx")
    assert not Path("x.xlsx").exists()
    with pytest.raises(InputError, match=r"np\.save"):
        predict("run", np.load("d/features/v0.npy"))


def test_a_rate_that_is_too_high_is_told_the_true_one():
    said = refused("init", "d", *sets("data.format_options.fps=7.5", "data.label_fps=8"))
    assert "at 7.5 a second. Lower it to 7" in said


def test_slips_are_named():
    write_files({"d/groundTruth/v1.txt": "hold\ncutt\n"})
    assert "v1.txt: line 2 has 'cutt'" in refused("data", "labels", "d", *sets(RATE))
    write_files({"d/more.csv": "video,start,end,phase\nv9,0,2,cut"})
    assert "more.csv. Move one" in refused("data", "labels", "d", *sets(RATE))


def test_init_says_why_it_leaves_the_published_split_and_names_features_without_labels():
    Path("d/groundTruth/v1.txt").unlink()
    notices = spirit("init", "d", *sets(RATE)).stderr
    assert "The published split also lists v1" in notices
    assert "have no labels, and are not used: v1.npy" in notices
