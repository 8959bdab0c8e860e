"""All commands that work on many recordings, through kills, reruns, overlaps and odd names."""

import csv
import errno
import fcntl
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from command import REPOSITORY, invoke, spirit
from footage import index_of, picture, write
from spirit import InputError, features, predict
from spirit.storage import runner as runner_module
from spirit.storage.files import write_text
from spirit.storage.manifest import MANIFEST
from spirit.storage.runner import Runner

# Triplets, with phases as a further track; and phases alone. Both predict twice a second.
TRACKS, PHASES = (REPOSITORY / "tests/stored/v3" / name for name in ("triplets", "phases"))
# The stem of each file, and the name that its results get.
NAMES = {
    "plain": "plain",
    os.fsdecode(b"M\xfcller"): "M%FCller",
    "two\nlines": "two%0Alines",
    "=1+1, 'x' \"y\"": "=1+1, 'x' \"y\"",
    "-[a]*%d 手術": "-[a]*%d 手術",
    "é" * 125: None,
}
PRELOADED = ["pytest", "timm", "spirit.cli", "spirit.inference.predictor", "spirit.study.predict"]
PRELOADED += ["spirit.study.clips", "spirit.study.label"]
SHOW = "--show-out-of-body"


def write_recording(path, first):
    """One second, whose frames show the numbers from `first`."""
    write("new.mp4", fps=4, frames=[picture(first + k, 48, 32) for k in range(4)])
    path.parent.mkdir(exist_ok=True)
    return Path("new.mp4").replace(path)


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [{key: re.sub("^'(?=[-=])", "", cell) for key, cell in row.items()} for row in rows]


def first_frame(path):
    with av.open(f"file:{path}") as file:
        return index_of(next(file.decode(video=0)).to_ndarray(format="rgb24"))


class Scores:
    """A command, how to read its results back by recording, and what they should be."""

    refuses_namesakes = True

    def __init__(self, run, out):
        self.run, self.out = run, out

    def words(self, paths):
        return ["predict", self.run, *paths, "--out", self.out, "--segments", "o/s.csv"]

    def results(self):
        if self.out.endswith(".json"):
            videos = json.loads(Path(self.out).read_text())
            found = {name: list(rows.values()) for name, rows in videos.items()}
            assert json.loads(Path("o/p-phase.json").read_text()).keys() == found.keys()
        elif self.out.endswith(".csv"):
            groups = itertools.groupby(table(self.out), lambda row: row["video"])
            found = {name: [list(row.values())[3:] for row in rows] for name, rows in groups}
        else:
            found = {
                path.name.removesuffix("-scores.csv"): [[*r.values()][1:] for r in table(path)]
                for path in Path("o").glob("*-scores.csv")
            }
            assert len(list(Path("o").glob("*-phase.txt"))) == len(found)
            assert {row["video"] for row in table("o/doubts.csv")} == found.keys()
            assert json.loads(Path("o/about.json").read_text())["rates"].keys() == found.keys()
        segments = "o/s.csv" if self.run == PHASES else "o/s-phase.csv"
        assert {row["video"] for row in table(segments)} == found.keys()
        return {name: np.array(rows, np.float32).tolist() for name, rows in found.items()}

    def expected(self, path, first):
        (scores,) = predict(self.run, path).values()
        return scores.values.astype(np.float32).tolist()


class Features:
    refuses_namesakes = True

    def words(self, paths):
        return ["features", PHASES, *paths, "--out", "o"]

    def results(self):
        return {path.stem: np.load(path)["features"].tolist() for path in Path("o").glob("*.npz")}

    def expected(self, path, first):
        return features(PHASES, path).features.tolist()


class Review:
    refuses_namesakes = False

    def __init__(self, *start):
        self.start = start

    def words(self, paths):
        return [*self.start, *paths, "--out", "o", SHOW]

    def results(self):
        pages = [
            json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])["videos"]
            for page in Path("o").glob("*.html")
        ]
        copies = {video["id"]: Path("o", video["copy"]) for video in pages[0]}
        assert all(len(videos) == len(copies) for videos in pages)
        assert set(copies.values()) == set(Path("o/videos").iterdir())
        return {name: first_frame(path) for name, path in copies.items()}

    def expected(self, path, first):
        return first


class Clips:
    refuses_namesakes = False

    def words(self, paths):
        # Predictions are the one kind of label that can name any file.
        name = f"said-{len(list(Path().glob('said-*')))}"
        invoke("predict", PHASES, *paths, "--out", name)
        return ["clips", name, "--out", "o", SHOW]

    def results(self):
        key = {row["clip"]: row for row in table("o-key.csv")}
        assert {path.stem for path in Path("o").glob("*.mp4")} == key.keys()
        assert {row["video"] for row in table("o/clips.csv")} == key.keys()
        return {clip: first_frame(f"o/{clip}.mp4") for clip in key}

    def expected(self, path, first):
        return first


COMMANDS = {
    "predict-json": Scores(TRACKS, "o/p.json"),
    "predict-csv": Scores(TRACKS, "o/p.csv"),
    "predict-folder": Scores(PHASES, "o"),
    "features": Features(),
    "review": Review("review", TRACKS, "--no-labels"),
    "label": Review("label", "--classes", "classes.txt"),
    "clips": Clips(),
}


def suffer(words, mishap, at, environment):
    """Run a command. A mishap befalls it at its `at`th rename outside the cache."""
    os.environ.update(environment)
    rename, count = os.replace, itertools.count()

    def replace(source, target):
        is_due = "cache" not in Path(target).parts and next(count) >= at
        if is_due and mishap == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        if not (is_due and mishap == "kill before"):
            rename(source, target)
        if is_due and mishap:
            os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace
    os._exit(invoke(*words).exit_code)


def start(words, mishap=None, at=0):
    """Each process is forked from one that has imported torch, which would take seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=suffer, args=(words, mishap, at, dict(os.environ)))
    process.start()
    return process


def status_of(process):
    process.join(200)
    status = process.exitcode
    process.kill()
    return status


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_no_mishap_loses_a_result_and_the_same_command_finishes_the_job(name, monkeypatch):
    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    Path("classes.txt").write_text("open\nclose\n")
    command = COMMANDS[name]
    rng = random.Random(f"{name} {os.environ.get('SPIRIT_TEST_SEED', 0)}")
    firsts = {Path("in", f"{stem}.mp4"): 10 * k for k, stem in enumerate(NAMES, 1)}
    expected = {p: command.expected(write_recording(p, k), k) for p, k in firsts.items()}
    assert len(set(map(str, expected.values()))) == len(expected)
    paths = rng.sample(list(firsts), len(firsts))
    wanted = {}

    def check(*done):
        wanted.update({path: expected[path] for path in done})
        results = command.results()
        assert sorted(results.values()) == sorted(wanted.values())
        for path in firsts.keys() & wanted.keys():
            if command.refuses_namesakes and NAMES[path.stem]:
                assert results[NAMES[path.stem]] == wanted[path]
        assert not [*Path("o").rglob(".*"), *Path().glob(".*")]
        assert Path("o", MANIFEST).exists()

    # A command suffers again and again, and then finishes. Each time, it has more recordings.
    for count in (1, 3):
        words = command.words(paths[:count])
        for mishap in rng.sample(["kill before", "kill after", "full disk"], 3):
            process = start(words, mishap, rng.randrange(4 * count + 2))
            assert status_of(process) in (0, 1, -signal.SIGKILL)
        assert invoke(*words).exit_code == 0
        check(*paths[:count])

    # Two commands start together. They share a recording, and one may be killed.
    both = [command.words(paths[2:5]), command.words(paths[4:])]
    processes = [start(both[0]), start(both[1], rng.choice([None, "kill after"]), rng.randrange(6))]
    statuses = list(map(status_of, processes))
    assert statuses[0] == 0
    assert statuses[1] == 0 or invoke(*both[1]).exit_code == 0
    check(*paths)

    # The next day, one file is another patient's and one is damaged. A new one comes after them.
    namesake, damaged = rng.sample(paths, 2)
    new = write_recording(Path("in/new.mp4"), 200)
    expected["namesake"] = command.expected(write_recording(namesake, 100), 100)
    expected[new] = command.expected(new, 200)
    words = command.words([namesake, damaged, new])
    damaged.write_text("no video")
    assert invoke(*words).exit_code == 1
    check(new, *([] if command.refuses_namesakes else ["namesake"]))


def test_what_is_finished_is_skipped_until_it_or_a_setting_changes():
    paths = [write_recording(Path("in", f"{name}.mp4"), k) for k, name in enumerate("ab")]

    def done(*flags):
        lines = spirit("predict", PHASES, *paths, "--out", "o", *flags).stdout.splitlines()
        return [line[0] for line in lines if line.endswith("(offline)")]

    assert (done(), done()) == (["a", "b"], [])
    Path("o/b-scores.csv").unlink()
    assert done() == ["b"]
    assert done("--overwrite") == done("--look-every", 2) == ["a", "b"]
    assert list(predict(PHASES, paths, out="o", look_every=2.0)) == ["a", "b"]


def test_a_fault_in_the_work_on_one_recording_does_not_end_the_batch(notices):
    os.mkfifo("pipe")
    recordings = {name: Path(name) for name in ("pipe", "absent", "a", "b")}
    Path("a").touch(), Path("b").touch()

    def work(name, source):
        write_text(Path("o", f"{name}.txt"), str(1 / (name == "b")))

    with (
        pytest.raises(InputError, match="3 of 4 recordings failed"),
        Runner("test", recordings, [Path("o")]) as runner,
    ):
        runner.files(Path("o"), ".txt")
        runner.run(work)
    assert runner.done == ["b"]
    assert "a: failed with ZeroDivisionError" in notices[-1]


def test_the_rows_that_are_written_grow_linearly_with_the_recordings(monkeypatch):
    """The clock counts the rows that have been computed or written."""
    clock, count = [0], 300
    monkeypatch.setattr(runner_module, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    Path("a").touch()

    def write(path, rows):
        clock[0] += len(rows)
        write_text(path, "\n".join(rows))

    def work(name, source):
        clock[0] += 1
        add("")

    with Runner("test", {str(k): Path("a") for k in range(count)}, [Path("o")]) as runner:
        add = runner.table(Path("o/all.txt"), None, write)
        runner.run(work)
    assert len(Path("o/all.txt").read_text().split()) == count
    assert clock[0] < 6 * count


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_second_command_waits_for_the_first(has_locks, monkeypatch, notices):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", refuse)
    order = []

    def second():
        with Runner("test", {}, [Path("o")]):
            order.append("second")

    with Runner("test", {}, [Path("o")]):
        (thread := threading.Thread(target=second)).start()
        while not notices and thread.is_alive():
            thread.join(0.01)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
    assert "waiting" in notices[0]
