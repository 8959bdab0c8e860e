"""All commands that work on many recordings, through kills, reruns, overlaps and odd names."""

import csv
import errno
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
from pathlib import Path

import av
import numpy as np
import pytest
from command import REPOSITORY, invoke
from footage import index_of, picture, write
from spirit import features, predict
from spirit.storage.manifest import MANIFEST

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
