"""A resume goes on with the dataset that the run was started on, or not at all."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from command import refused, results, sets, spirit
from mishaps import (
    COMMANDS,
    HERE,
    PHASES,
    TRIPLETS,
    assert_same_weights,
    contents,
    cut,
    replace_text,
    stop,
    write_video,
    zero,
)

pytestmark = pytest.mark.usefixtures("five_videos")
RUN = [*HERE, "--out", "run"]
RESUME = ["train", "run", "--resume"]
# An epoch has 5 updates, so this is in the second epoch, or else in the sequence stage.
LATE = {"triplets": 7, "phases": 11}


def refusal_after(old, new, run="run"):
    """Edit the labels, see that a resume writes nothing, and put them back."""
    before, labels = contents(run), Path("data/labels.csv").read_text()
    replace_text("data/labels.csv", old, new)
    message = refused("train", run, "--resume")
    assert contents(run) == before
    Path("data/labels.csv").write_text(labels)
    return message


def as_released(run="run"):
    """Take out of run.json what release 0.1 did not write."""
    about = json.loads(Path(run, "run.json").read_text())
    del about["dataset"], about["config"]
    Path(run, "run.json").write_text(json.dumps(about))


@pytest.mark.parametrize("task", COMMANDS)
@pytest.mark.slow
def test_each_change_is_refused_by_name_and_a_moved_dataset_resumes(task):
    spirit(*COMMANDS[task], *HERE, "--out", "whole")
    shutil.rmtree("cache")
    stop(*COMMANDS[task], *RUN, at=LATE[task])
    assert "gone: 'access'; new: 'port placement'" in refusal_after("access", "port placement")
    assert "new: 'scissors,burn,liver'" in refusal_after("hook", "scissors")
    assert "the labels of b differ, in" in refusal_after("b,5,10", "b,6,10")
    assert "the labels of e differ, in" in refusal_after("e,0,5", "e,1,5")
    assert "train split has gained c" in refused(
        *RESUME, *sets("data.train=[a,b,c]", "data.val=[]")
    )
    assert "test split has lost e" in refused(*RESUME, *sets("data.test=[d]"))
    assert "in another order" in refused(*RESUME, *sets("data.train=[b,a]"))

    # A copy has new dates, and may have its rows in another order.
    shutil.copytree("data", "moved", copy_function=shutil.copyfile)
    header, *rows = Path("moved/labels.csv").read_text().splitlines()
    Path("moved/labels.csv").write_text("\r\n".join([header, *rows[2:], *rows[:2]]))
    write_video("data/a.mp4", first=7)
    before = contents("run")
    assert "the recordings of a differ" in refused(*RESUME)
    assert contents("run") == before
    shutil.rmtree("data")
    protocol = results(*RESUME, *sets("data.root=moved"))["protocol"]
    assert_same_weights("run", "whole")
    assert "mended" not in protocol


def test_a_recording_changed_under_its_old_size_and_date_is_noticed():
    stop(*TRIPLETS, *RUN, at=1)
    zero("data/d.mp4", count=64)
    assert "the recordings of d differ" in refused(*RESUME)


@pytest.mark.slow
def test_a_sweep_never_mixes_two_datasets():
    sweep = [*TRIPLETS, *sets("train.epochs=1", "sweep.train.seed=[0,1,2]"), *RUN]
    stop(*sweep, at=6)
    assert "the labels of a differ" in refusal_after("a,5,10", "a,6,10")
    # With only a finished run to compare with.
    Path("run/seed-1/state-train.pt").unlink()
    assert "seed-0: cannot be resumed" in refusal_after("hook", "scissors")
    cut("run/seed-2/config.toml")
    assert "seed-2/config.toml: is cut off" in refused(*RESUME)
    shutil.move("data", "moved")
    assert "±" in spirit(*sweep, *sets("data.root=moved"), "--resume").stdout


@pytest.mark.slow
def test_a_released_run_is_compared_with_what_it_holds():
    stop(*PHASES, *RUN, at=LATE["phases"])
    as_released()
    assert "new: 'port placement'" in refusal_after("access", "port placement")
    assert "'cut' had 10 s and has 9 s" in refusal_after("b,5,10", "b,6,10")
    assert "kept no fingerprints" in spirit(*RESUME).stderr

    stop(*TRIPLETS, *HERE, "--out", "early", at=1)
    as_released("early")
    assert not list(Path("early").glob("*.safetensors"))
    assert "new: 'scissors,burn,liver'" in refusal_after("hook", "scissors", "early")


@pytest.mark.slow
def test_each_cut_file_of_a_run_is_repaired_or_named():
    spirit(*TRIPLETS, *HERE, "--out", "whole")
    stop(*TRIPLETS, *RUN, at=LATE["triplets"])
    saved = contents("run")
    for name, spoil, expected in [
        ("state-train.pt", cut, "state-train.pt: is cut off or damaged. Restore"),
        ("state-train.pt", lambda path: cut(path, 0), "state-train.pt: is cut off or damaged"),
        ("state-train.pt", zero, "state-train.pt: is cut off or damaged"),
        ("weights.safetensors", cut, "weights.safetensors: is not a readable weights file"),
        ("run.json", cut, "Restore it from a copy"),
        ("config.toml", lambda p: replace_text(p, "epochs = 2", "epochs = 3"), "Put that back"),
    ]:
        spoil(path := Path("run", name))
        assert expected in refused(*RESUME)
        path.write_bytes(saved[path])

    # Cut between two lines, the config is valid, and would train for the default 30 epochs.
    config = Path("run/config.toml").read_text()
    Path("run/config.toml").write_text(config[: config.index("[train]")])
    cut("run/metrics.jsonl")
    cut("run/classes.json")
    assert "metrics.jsonl: is cut off" in spirit(*RESUME).stderr
    assert_same_weights("run", "whole")
    for name in ("metrics.jsonl", "config.toml", "classes.json"):
        assert Path("run", name).read_text() == Path("whole", name).read_text()

    cut("run/metrics.jsonl")
    cut("run/eval/test/results.json")
    assert "results.json: is not valid JSON" in refused(*RESUME)
    assert results("eval", "run") == results(*RESUME)


@pytest.mark.slow
def test_a_stage_whose_state_is_deleted_starts_again_and_earlier_ones_stay():
    spirit(*PHASES, *HERE, "--out", "whole")
    shutil.rmtree("cache")
    stop(*PHASES, *RUN, at=LATE["phases"])
    Path("run/state-sequence.pt").unlink()
    assert "classifier 1/2" not in spirit(*RESUME).stderr
    assert_same_weights("run", "whole")


@pytest.mark.parametrize("umask", [0o002, 0o077])
@pytest.mark.slow
def test_every_written_file_follows_the_umask(umask):
    Path("data").chmod(0o755)  # What holds the pictures of private recordings is private.
    before = os.umask(umask)
    try:
        stop(*PHASES, *RUN, at=LATE["phases"])
        written = {path: path.stat().st_mode for path in contents("run")}
        spirit(*RESUME)
    finally:
        os.umask(before)
    written |= {path: path.stat().st_mode for path in contents("run") | contents("cache")}
    assert {".safetensors", ".pt", ".npy", ".frames", ".html"} <= {p.suffix for p in written}
    assert {p for p, mode in written.items() if stat.S_IMODE(mode) != 0o666 & ~umask} == set()
