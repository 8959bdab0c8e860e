"""A bad video is reported early, and costs no finished work."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from command import BACKBONE, HEAD, invoke, refused, results, sets, spirit
from footage import picture, write_folder
from mishaps import (
    COMMANDS,
    FROZEN,
    HERE,
    PHASES,
    SHORT,
    TRIPLETS,
    assert_same_weights,
    before_update,
    cut,
    replace_text,
    stop,
    write_video,
    zero,
)
from PIL import Image

pytestmark = pytest.mark.usefixtures("five_videos")
RUN = [*HERE, "--out", "run"]
RESUME = ["train", "run", "--resume"]
# Without stores, training reads each file when it needs it.
UNPACKED = sets("cache.budget_gb=0")


def offered_option(message):
    """Return the `--set` that a message ends with, as a shell would pass it."""
    return shlex.split(message[message.rindex("--set") :])


def as_folder(id):
    Path(f"data/{id}.mp4").unlink()
    return write_folder(Path("data", id), range(10))


@pytest.mark.parametrize("task", COMMANDS)
def test_bad_videos_are_all_reported_before_training(task):
    cut("data/b.mp4")
    cut("data/d.mp4")
    zero("data/e.mp4", 0.3)
    with before_update(0, lambda: pytest.fail("trained")):
        message = refused(*COMMANDS[task], *RUN)
    assert all(f"{id}.mp4: sample" in message for id in "bde")
    assert not Path("run").exists()
    assert offered_option(message) == sets('data.drop=["b", "d", "e"]')


def test_a_test_video_without_labels_is_reported_before_training():
    replace_text("data/labels.csv", "e,0,5,access", "e,0,5,")
    replace_text("data/labels.csv", "e,5,10,cut", "e,5,10,")
    with before_update(0, lambda: pytest.fail("trained")):
        assert "no label to score e against" in refused(*PHASES, *RUN)


def test_the_quick_check_finds_a_cut_off_video_and_a_cut_off_last_frame():
    check = ["data", "check", "data", "--format", "table", "--quick"]
    spirit(*check)
    cut("data/d.mp4")
    cut(as_folder("e") / "000009.png")
    found = invoke(*check)
    assert found.exit_code == 1
    assert "d.mp4: sample 9" in found.stdout and "000009.png" in found.stdout


@pytest.mark.slow
def test_eval_lists_every_bad_video_and_can_leave_one_out():
    whole = results(*PHASES, *RUN)
    zero("data/d.mp4", 0.3)
    message = refused("eval", "run")
    assert "d.mp4: sample" in message
    rest = results("eval", "run", *offered_option(message))
    assert rest["by_video"] == {"e": whole["by_video"]["e"]}
    assert rest["protocol"]["split"].endswith("without d")
    assert json.loads(Path("run/eval/test/results.json").read_text()) == whole
    for spoil in (zero, cut):
        spoil("data/e.mp4")
        message = refused("eval", "run")
        assert "d.mp4: sample" in message and "e.mp4: sample" in message


def test_a_damaged_frame_in_a_training_folder_is_found_by_packing():
    cut(as_folder("b") / "000004.png")
    with before_update(0, lambda: pytest.fail("trained")):
        message = refused(*TRIPLETS, *RUN)
    assert "000004.png" in message
    assert offered_option(message) == sets('data.drop=["b"]')


@pytest.mark.slow
def test_a_loader_error_saves_and_the_mended_run_ends_as_an_unbroken_one():
    frame = as_folder("b") / "000008.png"
    command = [*TRIPLETS, *sets("train.batch_size=2"), *HERE, *UNPACKED]
    spirit(*command, "--out", "whole")
    cut(frame)
    message = refused(*command, "--out", "run")
    assert "000008.png" in message and "saved after step" in message and "Mend b" in message
    step = message.split("saved after step ")[1].split()[0]
    assert int(step) > 0
    # The same picture in other bytes, as when it is extracted again.
    Image.fromarray(picture(8, 48, 32)).save(frame, compress_level=0)
    resumed = spirit(*RESUME)
    assert f"resuming epoch 1 after step {step}" in resumed.stderr
    assert "with b mended" in resumed.stdout
    assert_same_weights("run", "whole")
    assert results("eval", "run")["protocol"]["mended"] == ["b"]


@pytest.mark.parametrize("part", ["train", "val"])
@pytest.mark.slow
def test_a_run_goes_on_without_the_video_that_stopped_it(part):
    id = {"train": "b", "val": "c"}[part]
    frame = as_folder(id) / "000004.png"
    with before_update(4 if part == "train" else 6, lambda: cut(frame)):
        message = refused(*PHASES, *RUN, *UNPACKED)
    resumed = spirit(*RESUME, *offered_option(message), "--json")
    protocol = json.loads(resumed.stdout)["protocol"]
    assert (protocol["dropped"], protocol["mended"]) == ([id], [])
    assert protocol["split"].endswith(f"without {id}")
    assert "resuming epoch 2" in resumed.stderr
    assert ("chosen afresh" in resumed.stderr) == (part == "val")
    # Its classifier saw the dropped video, so a run that never did must train its own.
    assert "reusing" not in spirit(*PHASES, *HERE, *sets(f"data.drop=[{id}]")).stderr


@pytest.mark.slow
def test_a_test_video_cut_during_training_costs_no_epoch():
    with before_update(3, lambda: cut("data/e.mp4")):
        assert "Mend e" in refused(*TRIPLETS, *FROZEN, *RUN)
    shutil.copytree("run", "other")
    write_video("data/d.mp4", first=7)
    assert "the recordings of d differ" in refused(*RESUME)
    write_video("data/d.mp4", first=300)
    with before_update(0, lambda: pytest.fail("trained again")):
        assert results(*RESUME, *sets("data.test=[d]"))["protocol"]["dropped"] == ["e"]
        write_video("data/e.mp4", first=9)
        assert results("train", "other", "--resume")["protocol"]["mended"] == ["e"]


def test_dropping_a_video_leaves_the_others_in_their_parts():
    command = ["train", "demo-plain", *sets(*BACKBONE, *HEAD, *SHORT), *RUN]
    stop(*command, at=1)
    before = json.loads(Path("run/run.json").read_text())["split"]["lists"]
    assert "has no labels" in refused(*RESUME, *sets("data.drop=[z]"))
    gone = before["train"].pop()
    Path(f"data/{gone}.mp4").unlink()
    spirit(*RESUME, *sets(f"data.drop=[{gone}]"))
    assert json.loads(Path("run/run.json").read_text())["split"]["lists"] == before


def test_one_fault_in_many_videos_is_told_once_and_names_them_all():
    for id in "abcde":
        cut(f"data/{id}.mp4")
    message = refused(*TRIPLETS, *RUN)
    assert message.count("cut off") == 1
    assert offered_option(message) == sets('data.drop=["a", "b", "c", "d", "e"]')
