"""The cache saves work, and never changes a result."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import results, sets, spirit
from encoded import count_encoded
from footage import write_folder
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mishaps import (
    COMMANDS,
    FROZEN,
    HERE,
    PHASES,
    TRIPLETS,
    assert_same_weights,
    contents,
    cut,
    write_video,
    zero,
)
from spirit.inference import Predictor
from spirit.storage.cache import entries, record_path
from spirit.storage.cache.notes import fingerprint
from spirit.storage.cache.usage import Session, session

pytestmark = pytest.mark.usefixtures("five_videos")


@pytest.fixture
def encoded(monkeypatch):
    """Return a function that tells how many frames met the backbone since it was last called."""
    counts = count_encoded(monkeypatch)

    def since():
        total = sum(counts)
        counts.clear()
        return total

    return since


def cached(pattern):
    return sorted(Path("cache").rglob(pattern))


def listed():
    return results("cache", "list")["entries"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(min_size=1), st.data())
def test_no_flipped_bit_or_cut_in_an_entry_goes_unnoticed(content, data):
    path = Path("cache/frames/x.frames").absolute()
    entries.write_entry(path, lambda partial: partial.write_bytes(content), {"video": "a"})
    assert entries.read_record(path) == {"video": "a"}
    spoilt = bytearray(content)
    at = data.draw(st.integers(0, len(content) - 1))
    spoilt[at] ^= 1 << data.draw(st.integers(0, 7))
    for other in (spoilt, content[:at]):
        Path("other").write_bytes(other)
        Path("other").replace(path)
        assert entries.find(path) is None
    session.release()


@pytest.mark.slow
def test_every_damaged_entry_is_computed_again():
    command = [*PHASES, *FROZEN, *HERE]
    expected = results(*command, "--out", "first")
    kinds = "*.frames", "*.tokens.npy", "*.features.npy", "*.safetensors"
    whole = {path: path.read_bytes() for kind in kinds for path in cached(kind)}
    assert all(map(cached, kinds))

    def swap_two():
        for kind in kinds[:3]:
            first, second, *_ = cached(kind)
            shutil.copy(first, second)
            shutil.copy(record_path(first), record_path(second))
        cut(cached("*.safetensors")[0])

    for k, spoil in enumerate(
        [
            lambda: [zero(path, 0.7) for path in whole],
            lambda: [cut(path) for path in cached("*.json")],
            swap_two,
        ]
    ):
        spoil()
        result = spirit(*command, "--out", f"run{k}", "--json")
        assert "is damaged, so it is computed again" in result.stderr
        assert json.loads(result.stdout) == expected | {"run": str(Path(f"run{k}").resolve())}
        assert_same_weights("first", f"run{k}")
        # Tokens are computed again only where the features made from them are needed.
        assert {p.suffixes[0] for p in whole if p.read_bytes() != whole[p]} <= {".tokens"}


@pytest.mark.parametrize("task", COMMANDS)
@pytest.mark.slow
def test_a_frozen_backbone_encodes_each_frame_once(task, encoded):
    command = [*COMMANDS[task], *FROZEN, *HERE]
    trained = results(*command, "--out", "run")
    assert encoded() == 5 * 10
    assert results("eval", "run") == trained
    spirit("eval", "run", "--split", "train")
    swapped = sets("data.train=[d,e]", "data.val=[a]", "data.test=[b,c]", "data.stride=2")
    spirit(*command, *swapped)
    shutil.copytree("data", "moved", copy_function=shutil.copyfile)
    stores = cached("*.frames")
    spirit(*command, *sets("data.root=moved"))
    assert encoded() == 0
    assert cached("*.frames") == stores

    shutil.rmtree("cache")
    from_frames = Predictor("run").predict("data/d.mp4").values
    if task == "triplets":
        stored = json.loads(Path("run/eval/test/predictions.json").read_text())["d"]
        np.testing.assert_allclose(list(stored.values()), from_frames, atol=1e-5)
    else:
        stored = np.loadtxt("run/eval/test/predictions/d-scores.csv", delimiter=",", skiprows=1)
        np.testing.assert_allclose(stored[:, 1:], from_frames, atol=1e-4)


@pytest.mark.slow
def test_eval_of_a_trained_backbone_reads_its_features_and_they_name_their_video(encoded):
    spirit(*PHASES, *HERE, "--out", "run")
    encoded()
    spirit("eval", "run")
    spirit("eval", "run/weights.safetensors", "--split", "val")
    assert encoded() == 0
    features = [entry for entry in listed() if entry["path"].endswith(".features.npy")]
    assert {(e["video"], Path(e["source"]).name) for e in features} == {
        (id, f"{id}.mp4") for id in "abcde"
    }


@pytest.mark.slow
def test_features_of_lossy_stores_are_kept_apart_from_those_of_the_frames():
    lossy = [*TRIPLETS, *FROZEN, *HERE, *sets("cache.quality=20")]
    spirit(*lossy, "--out", "expected")
    shutil.rmtree("cache")
    # Without a budget nothing is packed, so these tokens are of the frames themselves.
    spirit(*lossy, *sets("cache.budget_gb=0"))
    spirit(*lossy, "--out", "run")
    assert_same_weights("run", "expected")


def test_a_folders_fingerprint_is_of_its_frames_alone():
    before = fingerprint(folder := write_folder(Path("frames"), range(3)))
    for name in (".DS_Store", "._000001.png", "000001 (1).png", "Thumbs.db"):
        (folder / name).write_text("x")
    assert fingerprint(shutil.copytree(folder, Path("copy"))) == before
    (folder / "000002.png").rename(folder / "000003.png")
    assert fingerprint(folder) != before


def other_recordings(root):
    shutil.copytree("data", root)
    for k, id in enumerate("abcde"):
        write_video(f"{root}/{id}.mp4", first=1000 + 100 * k)
    return sets(f"data.root={root}")


@pytest.mark.slow
def test_the_longest_unused_entries_go_to_keep_the_budget():
    # A store takes 32 kB, so the budget holds four. A run needs three.
    command = [*TRIPLETS, *sets("train.epochs=1", "cache.budget_gb=0.00014")]
    spirit(*command, *HERE)
    (kept,) = [Path(entry["path"]) for entry in listed() if entry["video"] == "a"]
    # Another command is using the oldest.
    with (another := Session()).running(50):
        another.claim(kept)
        assert "Removed 2 unused files" in spirit(*command, *other_recordings("new")).stderr
    assert sum(entry["bytes"] for entry in listed()) <= 140_000
    stores = [entry for entry in listed() if entry["kind"] == "frames"]
    assert sorted(Path(e["source"]).parent.name + e["video"] for e in stores) == [
        "dataa",
        "newa",
        "newb",
        "newc",
    ]


def test_no_run_removes_what_data_pack_made():
    spirit("data", "pack", "data", "--format", "table")
    packed = cached("*.frames")
    spirit(*TRIPLETS, *HERE, *sets("train.epochs=1", "cache.budget_gb=0.0001"))
    assert len(packed) == 5 and set(packed) < set(cached("*.frames"))


@pytest.mark.slow
def test_prune_removes_what_it_is_told_to_and_nothing_else():
    assert "0.0 MB in" in spirit("cache").stdout
    spirit(*PHASES, *HERE)
    assert "features of test_vit" in spirit("cache").stdout
    assert "data/e.mp4" in spirit("cache", "list", "--videos").stdout
    damaged, old, used = (path.absolute() for path in cached("*.frames"))
    zero(damaged)
    os.utime(record_path(old), (0, 0))
    Path(f"cache/frames/{32 * 'a'}-raw.frames.partial").write_text("x")
    Path("cache/frames/notes.txt").write_text("the user's")
    before = contents("cache")
    assert f"{damaged}\n" in spirit("cache", "prune", "--dry-run").stdout
    assert contents("cache") == before
    assert "Removed 2 files" in spirit("cache", "prune").stdout
    assert "Removed 1 file," in spirit("cache", "prune", "--older-than", 30).stdout
    assert not (damaged.exists() or old.exists())
    spirit("cache", "prune", "--to", 0.00005)
    assert 0 < sum(entry["bytes"] for entry in listed()) <= 50_000
    spirit(*PHASES, *HERE, *sets("train.seed=1"))
    with (another := Session()).running(50):
        another.claim(used)
        spirit("cache", "prune", "--all")
        assert [entry["path"] for entry in listed()] == [str(used)]
    spirit("cache", "prune", "--all")
    assert results("cache")["bytes"] == 0
    assert Path("cache/frames/notes.txt").exists()


@pytest.mark.slow
def test_a_full_cache_stops_no_run(monkeypatch, encoded):
    command = [*PHASES, *FROZEN, *HERE]
    spirit(*command, "--out", "first")
    real = os.fsync

    def full(descriptor):
        if Path("cache").absolute() in Path(f"/proc/self/fd/{descriptor}").readlink().parents:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    encoded()
    spirit(*command, "--out", "warm")
    assert encoded() == 0
    for folder in ("features-v2", "classifiers-v2"):
        shutil.rmtree(Path("cache", folder))
    assert "cached only until this command ends" in spirit(*command, "--out", "cold").stderr
    assert encoded() == 5 * 10
    assert_same_weights("first", "warm")
    assert_same_weights("first", "cold")


@pytest.mark.slow
def test_a_cache_on_a_read_only_mount_stops_no_run():
    mount = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro cache cache && exec "$@"', "sh"]
    command = [*PHASES, *FROZEN, *HERE]
    spirit(*command, "--out", "first")
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace, which `unshare -rm` cannot make here")
    # The first run needs nothing written, and the second lacks a store, a classifier and features.
    other = sets("data.train=[a,d]", "data.test=[e]", "train.seed=1")
    script = (
        "import json, sys; from spirit.cli import main\n"
        "for words in json.loads(sys.argv[1]): main(words, standalone_mode=False)"
    )
    runs = json.dumps([[*command, "--out", "warm"], [*command, *other, "--out", "cold"]])
    before = contents("cache")
    done = subprocess.run(
        [*mount, sys.executable, "-c", script, runs], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert contents("cache") == before
    assert "Read-only file system" in done.stderr
    spirit(*command, *other, "--out", "expected")
    assert_same_weights("warm", "first")
    assert_same_weights("cold", "expected")
