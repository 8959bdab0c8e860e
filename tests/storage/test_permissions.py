"""Nothing that holds a recording's pictures is more readable than the recording."""

import os
import stat
from pathlib import Path

import pytest
from command import sets, spirit
from footage import write_folder
from mishaps import FROZEN, HERE, PHASES, TRIPLETS
from spirit.loader import open_frames
from spirit.storage.files import replacing


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(
    ("folder", "file", "expected"),
    [(0o755, 0o644, 0o644), (0o755, 0o600, 0o600), (0o700, 0o644, 0o600), (0o750, 0o644, 0o640)],
)
@pytest.mark.parametrize("source", ["in", "in/000001.png", "link"])
def test_a_file_is_closed_from_its_first_byte(source, folder, file, expected):
    write_folder(Path("in"), [0, 1]).chmod(folder)
    Path("in/000001.png").chmod(file)
    Path("link").symlink_to("in/000001.png")
    with replacing(Path("out/copy"), [Path(source)]) as partial:
        assert mode(partial) == expected
    assert mode("out/copy") == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="gives a file to another group, which needs root")
def test_a_recording_of_one_group_gives_a_file_of_that_group():
    for name, group in (("a", 1001), ("b", 1002)):
        Path(name).touch(0o640)
        os.chown(name, -1, group)
    with (
        replacing(one := Path("one"), [Path("a")]),
        replacing(Path("both"), [Path("a"), Path("b")]),
    ):
        pass
    assert (one.stat().st_gid, mode(one), mode("both")) == (1001, 0o640, 0o600)


@pytest.mark.slow
def test_every_command_keeps_private_videos_private(five_videos):
    five_videos.chmod(0o700)
    spirit(*TRIPLETS, *FROZEN, *HERE, *sets("train.epochs=1"), "--out", "run")
    for line in (
        "predict run data/a.mp4 --out p.json --overlay out --attention out --show-out-of-body",
        "review run data/a.mp4 --out out --show-out-of-body",
        "features run data/a.mp4 --out out",
        "data pack data/a.mp4 --out out/a.frames",
        "data check data --format table --contact-sheet out/sheet.png --show-out-of-body",
    ):
        spirit(*line.split())
    spirit(*PHASES, *HERE, "--out", "phases")
    spirit("eval", "phases", "--mistakes", 2, "--out", "out/eval", "--show-out-of-body")
    open_frames("data/a.mp4", 2).pack()
    endings = (
        ".frames",
        ".mp4",
        ".png",
        "a.npz",
        ".logits.npz",
        ".npy",
        ".safetensors",
        ".npy.json",
        "report.html",
    )
    for ending in endings:
        files = [*Path("out").rglob(f"*{ending}"), *Path("cache").rglob(f"*{ending}")]
        assert {mode(file) for file in files} == {0o600}, files
    assert mode("p.json") == 0o644
