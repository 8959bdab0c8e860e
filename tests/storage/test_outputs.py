"""No command replaces what it did not write, mixes two models' files, or loses finished work."""

import fcntl
import os
import shutil
from pathlib import Path

import click
import pytest
from command import REPOSITORY, invoke, refused, spirit
from footage import write
from spirit.cli import main
from spirit.data.sources.arguments import find_inputs
from spirit.storage.files import replacing, scratch_folder, write_text
from spirit.storage.manifest import Manifest
from spirit.storage.outputs import written_by

MINE = "video,start,end,phase\na,0,1,mine\n"


@pytest.fixture
def words(phase_run, phase_data):
    write("a.mp4", 50)
    known = {"RUN": phase_run, "DATA": phase_data, "PREDICTED": phase_run / "eval/test/predictions"}
    return lambda line: [known.get(word, word) for word in line.split()]


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("predict RUN a.mp4 --out o/labels.csv", "labels.csv"),
        ("predict RUN a.mp4 --out o/run.json", "run.json"),
        ("predict RUN a.mp4 --out p.json --segments o/labels.csv", "labels.csv"),
        ("predict RUN a.mp4 --out o", "a-phase.txt"),
        ("predict RUN a.mp4 --out o", "a-scores.csv"),
        ("predict RUN a.mp4 --out o", "about.json"),
        ("predict RUN a.mp4 --out p.json --overlay o --show-out-of-body", "a-overlay.mp4"),
        ("features RUN a.mp4 --out o", "a.npz"),
        ("summary DATA --out o", "cases.csv"),
        ("eval RUN --out o", "results.json"),
        ("table RUN --out o", "table.csv"),
        ("score PREDICTED --data DATA --format table --report o/index.html", "index.html"),
        ("data check DATA --format table --quick --contact-sheet o/a.png", "a.png"),
        ("review RUN a.mp4 --out o --show-out-of-body", "index.html"),
    ],
)
@pytest.mark.slow
def test_a_command_replaces_its_own_file_and_a_persons_only_when_told(words, line, file):
    write_text(path := Path("o", file), MINE)
    assert "--overwrite" in refused(*words(line))
    assert ([p.name for p in Path("o").iterdir()], path.read_text()) == ([file], MINE)
    spirit(*words(line), "--overwrite")
    assert path.read_bytes() != MINE.encode()
    spirit(*words(line))


@pytest.mark.parametrize("command", ["predict", "features"])
def test_another_patients_recording_of_the_same_name_replaces_nothing(words, command):
    for folder in ("moved", "other"):
        Path(folder).mkdir()
    shutil.copy("a.mp4", "moved"), write("other/a.mp4", 50, first=7)
    spirit(*words(f"{command} RUN a.mp4 --out o"))
    spirit(*words(f"{command} RUN moved --out o"))
    assert "another recording" in refused(*words(f"{command} RUN other --out o"))


def test_what_is_read_is_kept_even_when_told_to_overwrite(phase_run):
    shutil.copytree(phase_run, "run"), write("a.mp4", 50)
    write_text(Path("videos.csv"), "video,case\na,1\n")
    for out in ("run/run.json", "videos.csv"):
        assert "is an input" in refused("predict", "run", "a.mp4", "--out", out, "--overwrite")


def test_clips_among_the_recordings_are_no_further_operations(words):
    write_text(Path("labels.csv"), MINE)
    spirit("clips", ".", "--out", "audit", "--key", "keys/key.txt", "--show-out-of-body")
    assert list(find_inputs([Path()])) == ["a"]
    assert len(list(Path("audit").glob("*-not-hidden.mp4"))) == 1


def test_every_command_that_writes_where_it_is_told_can_be_told_to_overwrite():
    def commands(group):
        for command in group.commands.values():
            yield from commands(command) if isinstance(command, click.Group) else [command]

    flags = {c.name: {name for p in c.params for name in p.opts} for c in commands(main)}
    writing = {name for name in flags if flags[name] & {"--out", "--contact-sheet", "--report"}}
    # These never replace a file that is not a run's or a store, or write only into a new folder.
    assert {name for name in writing if "--overwrite" not in flags[name]} == {
        "init",
        "train",
        "pack",
        "share",
    }


def test_an_output_that_a_person_has_corrected_or_another_command_wrote_is_kept(words):
    command = words("predict RUN a.mp4 --out p.json --segments s.csv")
    spirit(*command)
    path = Path("s.csv")
    assert written_by(path) == "predict"
    path.write_bytes(path.read_bytes().replace(b'"a",0', b'"a",1'))
    assert "changed since" in refused(*command)
    spirit(*words("summary DATA --out study"))
    assert "would be lost" in refused(*words("predict RUN a.mp4 --out study/cases.csv"))


def test_an_input_is_never_replaced(words):
    write_text(Path("study/cases.csv"), "video,surgeon\na01,Ito\n")
    command = words("summary DATA --videos study/cases.csv --out study --overwrite")
    assert "is an input" in refused(*command)


@pytest.mark.parametrize(
    "line",
    ["predict --out o", "predict --out p.json --overlay o --show-out-of-body", "features --out o"],
)
@pytest.mark.slow
def test_two_models_never_share_a_folder(phase_run, line):
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file

    with safe_open(weights := phase_run / "weights.safetensors", "numpy") as file:
        tensors = {k: v * 2 if k.endswith("bias") else v for k, v in load_file(weights).items()}
        save_file(tensors, "other.safetensors", file.metadata())
    name, *flags = line.split()
    spirit(name, phase_run, write("a.mp4", 25), *flags)
    spirit(name, shutil.copy(weights, "moved.safetensors"), write("b.mp4", 25), *flags)
    assert "another model's" in refused(name, "other.safetensors", "b.mp4", *flags)
    spirit(name, "other.safetensors", "a.mp4", "b.mp4", *flags)
    assert len({record.model for record in Manifest(Path("o"))}) == 1


@pytest.mark.slow
def test_what_a_running_command_is_writing_is_left_alone(words):
    with replacing(Path("o/other.mp4")) as partial, scratch_folder() as scratch:
        for path in (partial, scratch):
            os.utime(path, (0, 0))
        spirit(*words("predict RUN a.mp4 --out p.json --overlay o --show-out-of-body"))
        assert partial.exists() and scratch.exists()


def test_prune_leaves_all_that_the_cache_did_not_make(five_videos):
    spirit("data", "pack", "data", "--format", "table")
    spirit("data", "pack", "data/a.mp4", "--out", "cache/frames/case1.frames")
    mine = ["frames/thesis.partial", "frames/.1.partial.notes", "frames/uv.lock", "indexes/a.index"]
    mine += ["in-use/rota.txt", "notes-v1/a.json", "features-v2/mine/a.clips.npy"]
    mine += ["classifiers-v2/best.safetensors", "classifiers-v1/best.safetensors"]
    ended = Path("cache/in-use", 32 * "a")
    for path in [*(Path("cache", name) for name in mine), ended]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (0, 0))

    def files():
        return {str(p.relative_to("cache")) for p in Path("cache").rglob("*") if p.is_file()}

    before = files()
    spirit("cache", "prune", "--all", "--dry-run")
    spirit("cache", "list")
    assert files() == before
    spirit("cache", "prune", "--all")
    assert files() - {"frames/.case1.frames.lock"} == {*mine, "frames/case1.frames"}


def test_no_file_is_locked_while_it_is_written(monkeypatch):
    """On SMB, a lock bars every other descriptor from the file."""
    locked, flock = set(), fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda *a: (flock(*a), locked.add(os.fstat(a[0]).st_ino)))
    with replacing(Path("a.txt")) as partial:
        assert locked and partial.stat().st_ino not in locked


@pytest.mark.parametrize("file", ["a-phase.txt", "a-scores.csv", "scores.csv", "segments.csv"])
def test_a_copy_of_a_models_file_is_never_read_as_labels(file):
    stored = REPOSITORY / "tests/stored/v3"
    predicting = "predict", stored / "phases", stored / "data/a.mp4", "--out"
    spirit(*predicting, "o")
    spirit(*predicting, "o/scores.csv", "--segments", "o/segments.csv")
    Path("study").mkdir()
    for path in (stored / "data/a.mp4", Path("o", file)):
        shutil.copy(path, "study")
    assert "open" not in invoke("data", "labels", "study").stdout
