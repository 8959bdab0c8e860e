"""Every picture that is passed on hides the frames in which the scope is out of the body."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import av
import numpy as np
import pytest
from command import refused, sets, spirit
from footage import write
from matplotlib.cbook import get_sample_data
from mishaps import PHASES
from PIL import Image
from scipy.ndimage import gaussian_filter
from spirit.loader import open_frames
from spirit.study.hiding import likeness
from spirit.study.hiding.frames import Hiding

SIDE = 168
ROOM = 4, 6


def tissue(seed):
    shade = gaussian_filter(np.random.default_rng(seed).normal(size=(SIDE, SIDE)), 2.5)
    shade = 1 + 0.25 * shade / shade.std()
    return (shade[..., None] * (150, 50, 50)).clip(0, 255).astype(np.uint8)


def room():
    """Blue drapes, on which no other picture here has a blue pixel."""
    frame = np.full((SIDE, SIDE, 3), (0, 20, 250), np.uint8)
    frame[::16] = frame[1::16] = frame[2::16] = 0
    return frame


def blue_share(picture):
    red, green, blue = np.moveaxis(np.asarray(picture)[..., :3].astype(int), -1, 0)
    return ((blue > 150) & (red < 50) & (green < 60)).mean()


def played(path):
    with av.open(str(path)) as file:
        return {frame.time: frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)}


def hidden(path, fps=1):
    return np.array([shown.is_hidden for shown in Hiding(open_frames(path, fps, None), fps, False)])


def on_page(folder="out"):
    text = Path(folder, "index.html").read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', text, re.DOTALL)[1])["videos"]


@pytest.fixture
def by_colour(monkeypatch):
    """A frame's mean colour stands in for DINOv2's view of it."""

    def embed(centres, device):
        colours = np.stack(centres).mean(axis=(1, 2)) + 1
        return colours / np.linalg.norm(colours, axis=1, keepdims=True)

    monkeypatch.setattr(likeness, "embed", embed)


@pytest.fixture
def operation(by_colour):
    """Ten seconds, of which those from 4 to 6 show the room."""
    frames = [room() if ROOM[0] <= k / 5 < ROOM[1] else tissue(k) for k in range(50)]
    Path("data").mkdir()
    Path("data/labels.csv").write_text("video,start,end,phase\nop,0,5,access\nop,5,10,cut\n")
    return write("data/op.mp4", frames=frames, fps=5)


def test_a_review_hides_the_room_with_a_margin_and_one_flag_shows_it(phase_run, operation):
    command = "review", phase_run, operation, "--out", "out"
    assert "not hidden in op" in spirit(*command, "--show-out-of-body").stderr
    (copy,) = Path("out/videos").glob("*.mp4")
    assert blue_share(played(copy)[5]) > 0.5 and "Not hidden" in on_page()[0]["warning"]

    for _ in ("written", "found again"):
        assert "not hidden" not in spirit(*command).stderr
        (copy,) = Path("out/videos").glob("*.mp4")
        flat = [time for time, frame in played(copy).items() if np.ptp(frame) < 12]
        assert flat == [k / 5 for k in range(15, 35)]
        assert (on_page()[0]["hidden"], on_page()[0]["warning"]) == ([[3, 7]], None)


def test_the_page_says_when_a_frame_is_hidden(phase_run, operation, visit):
    spirit("review", phase_run, operation, "--out", "out")
    page = visit("out").page
    assert not page.is_visible("#hiding")
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    assert page.inner_text("#hiding") == "Hidden: out of the body"


@pytest.mark.parametrize("flags", [[], ["--show-out-of-body"]])
def test_overlays_maps_and_contact_sheets_hide_the_room(triplet_run, operation, flags):
    drawn = "--overlay", "out", "--attention", "out", "--at", 5
    spirit("predict", triplet_run, operation, "--out", "p.json", *drawn, *flags)
    spirit("data", "check", "data", "--format", "table", "--contact-sheet", "sheet.png", *flags)
    shares = [blue_share(Image.open(path)) for path in ("sheet.png", "out/op-000005.png")]
    shares.append(max(map(blue_share, played("out/op-overlay.mp4").values())))
    assert [share > 0.001 for share in shares] == 3 * [bool(flags)]


def test_a_reports_mistakes_hide_the_room(five_videos, by_colour):
    frames = [room() if k >= 10 else tissue(k) for k in range(50)]
    for id in "de":
        write(f"data/{id}.mp4", frames=frames[: 50 - (id == "e")], fps=5)
    # Only the room is labelled there, and as each phase, so that any model is wrong about it.
    rows = [f"{id},{row}" for id in "abc" for row in ("0,5,access", "5,10,cut")]
    rows += ["d,5,6,access", "e,5,6,cut"]
    Path("data/labels.csv").write_text("\n".join(["video,start,end,phase", *rows]))
    spirit(*PHASES, *sets("data.root=data"), "--out", "run")
    for flags in ([], ["--show-out-of-body"]):
        spirit("eval", "run", "--mistakes", 2, *flags)
        report = Path("run/eval/test/report.html").read_text()
        (picture,) = re.findall(r'data:image/jpeg;base64,([^"]+)', report)
        shown = blue_share(Image.open(io.BytesIO(base64.b64decode(picture)))) > 0.1
        assert (shown, "Hidden: out of the body" in report) == (bool(flags), not flags)


def test_other_footage_is_shown_and_marked_without_any_model(phase_run, monkeypatch):
    monkeypatch.setattr(likeness, "embed", None)
    said = spirit("review", phase_run, write("a.mp4"), write("b.mp4", 50), "--out", "out").stderr
    assert said.count("does not look endoscopic") == 1
    for video in on_page():
        assert not video["hidden"] and video["warning"].startswith("Not hidden")
        assert all(np.ptp(frame) > 100 for frame in played(Path("out", video["copy"])).values())


def test_a_scope_that_never_enters_the_body_is_hidden_whole():
    y, x = np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    frame = room() * (x**2 + y**2 < 1.1)[..., None].astype(np.uint8)
    assert hidden(write("a.mp4", frames=[frame] * 5, fps=1)).all()


def test_without_the_model_nothing_is_shown(phase_run, monkeypatch):
    from spirit.models.downloads import transformers_source

    missing = transformers_source("./absent", likeness.MODEL.role, likeness.MODEL.cures)
    monkeypatch.setattr(likeness, "MODEL", missing)
    likeness._network.cache_clear()
    video = write("a.mp4", frames=[tissue(k) for k in range(3)], fps=1)
    assert "--show-out-of-body" in refused("review", phase_run, video, "--out", "out")
    assert not list(Path("out").rglob("*.mp4"))


def face(size):
    portrait = Image.open(get_sample_data("grace_hopper.jpg")).convert("RGB")
    return np.asarray(portrait.crop((180, 150, 345, 320)).resize(size[::-1]))


def test_a_real_operations_room_and_a_face_are_hidden_and_little_else(real_data):
    frames = open_frames(real_data / "cholec80-timelapse/video04.mp4", 1, None)
    pictures = list(frames.read(range(len(frames))))
    pictures[200] = face(frames.size)
    found = hidden(write("a.mp4", frames=pictures, fps=1))
    is_operation = np.ones(len(found), bool)
    is_operation[199:202] = False
    with (real_data / "cholec80-timelapse-tracks/out-of-body.csv").open() as file:
        for row in (row for row in csv.DictReader(file) if row["video"] == "video04"):
            stretch = slice(int(row["start"]), int(row["end"]))
            is_operation[stretch] = False
            assert row["event"] != "room" or found[stretch].all()
    assert found[199:202].all() and found[is_operation].mean() < 0.05


def test_a_face_is_hidden_in_another_operation_without_a_border(real_data):
    frames = open_frames(real_data / "laparoscopy-1080p.mp4", 5, (270, 480))
    pictures = list(frames.read(range(len(frames))))
    pictures[22] = face(frames.size)
    found = hidden(write("a.mp4", frames=pictures, fps=5), 5)
    assert np.flatnonzero(found).tolist() == list(range(17, 28))


def test_a_clip_hides_the_room_and_the_margin_of_a_room_that_it_leaves_out(operation):
    Path("data/labels.csv").write_text("video,start,end,phase\nop,0,3.6,access\nop,5,10,cut\n")
    for label, expected in (("access", range(15, 18)), ("cut", range(10))):
        spirit("clips", "data", "--label", label, "--out", label)
        (clip,) = Path(label).glob("*.mp4")
        frames = played(clip).values()
        assert [k for k, frame in enumerate(frames) if np.ptp(frame) < 12] == list(expected)
        assert max(map(blue_share, frames)) == 0
