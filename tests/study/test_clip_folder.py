"""A folder of clips is safe to pass on, and every clip in it is in its key."""

import csv
import os
import stat
from pathlib import Path

import pytest
from command import invoke, refused, spirit
from footage import picture, write
from spirit.study import cutting
from spirit.study.hiding.frames import Shown

CUT = "clips", "data", "--label", "clip", "--out", "out"
SHOW = "--show-out-of-body"


def record(name, first):
    write(f"data/{name}.mp4", fps=2, frames=[picture(first + k, 48, 32) for k in range(12)])


def key():
    with Path("out-key.csv").open(encoding="utf-8-sig") as file:
        return {row["clip"]: row["video"] for row in csv.DictReader(file)}


def clips():
    return sorted(Path("out").glob("*.mp4"))


@pytest.fixture(autouse=True)
def three_clips_each_of_two_patients():
    Path("data").mkdir()
    rows = [f"{name},{k},{k + 1},clip\n" for name in "ab" for k in (0, 2, 4)]
    Path("data/labels.csv").write_text("video,start,end,phase\n" + "".join(rows))
    record("a", 0), record("b", 100)


@pytest.fixture
def hiding_that_finds_nothing(monkeypatch):
    class Inside:
        warning = None

        def among(self, numbers):
            return (Shown(number, picture(number, 48, 32), False) for number in numbers)

    monkeypatch.setattr(cutting.Cutter, "hiding", Inside())


def test_the_order_of_creation_is_that_of_the_random_names(monkeypatch):
    created, rename = [], os.replace
    monkeypatch.setattr(os, "replace", lambda a, b: (rename(a, b), created.append(Path(b))))
    spirit(*CUT, SHOW, "--recordings", "data")
    spirit(*CUT, SHOW, "--after", 0.5)
    assert [path for path in created if path.suffix == ".mp4"][-12:] == clips()
    assert len({path.stat().st_mtime_ns for path in clips()}) == 1
    listed = Path("out/spirit-manifest.jsonl").read_text().splitlines()
    assert listed == sorted(listed) and "data" not in "".join(listed)

    created.clear()
    spirit(*CUT, SHOW)
    assert not [path for path in created if path.suffix == ".mp4"]


def test_the_next_patient_at_the_same_path_gets_clips_of_their_own():
    spirit(*CUT, SHOW)
    before = {path: path.read_bytes() for path in clips()}
    record("a", 200)
    spirit(*CUT, SHOW)
    assert len(clips()) == len(key()) == 9
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.usefixtures("hiding_that_finds_nothing")
def test_unhidden_clips_never_stay_unnoticed_among_hidden_ones():
    spirit(*CUT, SHOW)
    unhidden = clips()
    assert "are not hidden" in refused(*CUT, "--after", 0.5)
    assert clips() == unhidden
    # The same stretches take the place of their unhidden clips.
    spirit(*CUT)
    assert [path.name for path in clips()] == [p.name.replace("-not-hidden", "") for p in unhidden]
    assert key().keys() == {path.stem for path in clips()}
    spirit(*CUT, SHOW, "--before", 0.5)
    spirit(*CUT, "--overwrite")
    assert len(clips()) == 6 and not list(Path("out").glob("*-not-hidden.mp4"))


@pytest.mark.parametrize("fault", ["missing", "damaged", "labels"])
def test_one_bad_recording_costs_no_other_its_clips(fault):
    if fault == "labels":
        with Path("data/labels.csv").open("a") as file:
            file.write("a,9,7,clip\n")
    elif fault == "missing":
        Path("data/a.mp4").unlink()
    else:
        Path("data/a.mp4").write_text("no video")
    assert "1 of 2 recordings failed" in refused(*CUT, SHOW)
    assert list(key().values()) == ["b"] * len(clips()) == ["b"] * 3


@pytest.mark.parametrize("creation_sets_mode", [True, False])
def test_where_permissions_cannot_be_changed_the_key_is_private_or_nothing_is_cut(
    creation_sets_mode, monkeypatch
):
    def refuse(*arguments, **options):
        raise PermissionError(1, "Operation not permitted")

    def as_on_a_stick(path, **options):
        status = list(real_stat(path, **options))
        return os.stat_result([status[0] | 0o755, *status[1:]])

    real_stat = Path.stat
    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "fchmod", refuse)
    if creation_sets_mode:
        spirit(*CUT, SHOW)
        assert (len(clips()), stat.S_IMODE(Path("out-key.csv").stat().st_mode)) == (6, 0o600)
    else:
        monkeypatch.setattr(Path, "stat", as_on_a_stick)
        assert "cannot restrict its permissions" in refused(*CUT, SHOW)
        assert [path.name for path in Path().iterdir()] == ["data"]


def test_clips_whose_key_has_been_moved_are_not_added_to():
    spirit(*CUT, SHOW)
    Path("out-key.csv").rename("safe.csv")
    assert "name their key with --key" in refused(*CUT, SHOW)
    assert invoke(*CUT, SHOW, "--key", "safe.csv").exit_code == 0
    assert len(clips()) == 6
