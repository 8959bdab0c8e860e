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
from footage import remux, write
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data
from mishaps import PHASES
from PIL import Image
from scipy.ndimage import gaussian_filter
from spirit.loader import open_frames
from spirit.models.pretrained.downloads import transformers_source
from spirit.study.hiding import networks, pictures
from spirit.study.hiding.frames import Hiding, NotEndoscopic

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


class StandIn:
    """Takes the place of both networks. The made-up tissue is grained alike in every row."""

    def __init__(self):
        self.pictures = 0

    def inside_score(self, picture):
        self.pictures += 1
        is_grained = 0.03 < picture[..., 0].std(axis=1).mean() < 0.12
        return 10.0 if is_grained and picture.mean(axis=1).std() < 0.05 else 0.0

    def embed(self, pictures):
        self.pictures += len(pictures)
        colours = np.stack(pictures).mean(axis=(1, 2))
        return colours / np.linalg.norm(colours, axis=1, keepdims=True)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(networks, "networks_on", lambda device: made)
    made = StandIn()
    return made


@pytest.fixture
def operation(stand_in):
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
@pytest.mark.slow
def test_overlays_maps_and_contact_sheets_hide_the_room(triplet_run, operation, flags):
    drawn = "--overlay", "out", "--attention", "out", "--at", 5
    spirit("predict", triplet_run, operation, "--out", "p.json", *drawn, *flags)
    spirit("data", "check", "data", "--format", "table", "--contact-sheet", "sheet.png", *flags)
    shares = [blue_share(Image.open(path)) for path in ("sheet.png", "out/op-000005.png")]
    shares.append(max(map(blue_share, played("out/op-overlay.mp4").values())))
    assert [share > 0.001 for share in shares] == 3 * [bool(flags)]


@pytest.mark.slow
def test_a_reports_mistakes_hide_the_room(five_videos, stand_in):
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


@pytest.mark.parametrize(
    "command",
    [
        ["review", "RUN", "data/a.mp4", "--out", "out"],
        ["label", "data/a.mp4", "--classes", "classes.txt", "--out", "out"],
        ["clips", "data", "--out", "out"],
        ["predict", "RUN", "data/a.mp4", "--out", "p.csv", "--overlay", "out"],
        ["data", "check", "data", "--format", "table", "--contact-sheet", "out/sheet.png"],
    ],
    ids=lambda command: command[0],
)
@pytest.mark.slow
def test_footage_that_does_not_look_endoscopic_needs_the_flag(command, phase_run, stand_in):
    Path("data").mkdir()
    write("data/a.mp4")
    Path("data/labels.csv").write_text("video,start,end,phase\na,0,4,access\n")
    Path("classes.txt").write_text("access\ncut\n")
    command = [phase_run if word == "RUN" else word for word in command]

    def written():
        return [*Path("out").rglob("*.mp4"), *Path("out").rglob("*.png")]

    said = refused(*command)
    assert "a.mp4: does not look endoscopic" in said and "--show-out-of-body" in said
    assert not written()
    spirit(*command, "--show-out-of-body")
    assert written()


@pytest.mark.slow
def test_evaluation_goes_on_without_pictures(five_videos, stand_in):
    spirit(*PHASES, *sets("data.root=data"), "--out", "run")
    assert "The report has no pictures" in spirit("eval", "run", "--mistakes", 2).stderr
    assert "image/jpeg" not in Path("run/eval/test/report.html").read_text()


def test_the_demo_is_shown_but_not_what_is_made_from_it(triplet_data, stand_in):
    video = triplet_data / "videos/C1V1.mp4"
    assert not hidden(video).any() and not stand_in.pictures
    Path("edited.mp4").write_bytes(video.read_bytes().replace(b"x264 - core", b"x264 - edit"))
    for other in (remux(video, "remuxed.mp4"), "edited.mp4"):
        stand_in.inside_score = lambda picture: 0.0
        with pytest.raises(NotEndoscopic):
            hidden(other)


@pytest.mark.parametrize("filler", [room(), room() * 0], ids=["room", "black"])
@pytest.mark.slow
def test_a_brief_operation_is_found_in_a_long_recording(filler, stand_in):
    frames = [tissue(k) if 101 <= k < 107 else filler for k in range(250)]
    shown = np.flatnonzero(~hidden(write("a.mp4", frames=frames, fps=1)))
    assert set(range(102, 106)) <= set(shown) <= set(range(101, 107))


def test_verdicts_are_cached(operation, stand_in):
    first = hidden(operation)
    stand_in.pictures = 0
    assert (hidden(operation) == first).all() and not stand_in.pictures


@given(st.tuples(*3 * [st.floats(0.5, 1)]))
def test_the_picture_that_siglip_sees_does_not_depend_on_the_white_balance(gains):
    picture = pictures.resized(face((224, 224)), pictures.SIDE) // 2 + 60
    tinted = (picture * gains).round().astype(np.uint8)
    difference = pictures.locally_balanced(tinted) - pictures.locally_balanced(picture)
    assert np.abs(difference).mean() < 0.005


def test_without_the_model_nothing_is_shown(phase_run, monkeypatch):
    missing = transformers_source("./absent", networks.SIGLIP.role, networks.SIGLIP.cures)
    monkeypatch.setattr(networks, "SIGLIP", missing)
    monkeypatch.setattr(networks, "networks_on", networks.networks_on.__wrapped__)
    video = write("a.mp4", frames=[tissue(k) for k in range(3)], fps=1)
    assert "--show-out-of-body" in refused("review", phase_run, video, "--out", "out")
    assert not list(Path("out").rglob("*.mp4"))


def face(size):
    portrait = Image.open(get_sample_data("grace_hopper.jpg")).convert("RGB")
    return np.asarray(portrait.crop((180, 150, 345, 320)).resize(size[::-1]))


def real_frames(real_data, video):
    """Return an operation's frames, and the places of those that show the room."""
    with (real_data / "cholec80-timelapse-tracks/out-of-body.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["video"] == video]
    stretches = [
        range(int(row["start"]), int(row["end"])) for row in rows if row["event"] == "room"
    ]
    frames = open_frames(real_data / f"cholec80-timelapse/{video}.mp4", 1, None)
    return frames, [place for stretch in stretches for place in stretch]


@pytest.mark.slow
@pytest.mark.parametrize("gains", [(1.2, 0.8, 0.8), (0.7, 1, 1.3)], ids=["red", "blue"])
def test_under_a_cast_the_room_is_hidden_and_fluorescence_is_not(real_data, gains):
    frames, room_places = real_frames(real_data, "video05")
    operation = frames.read(range(20, 140, 10)).astype(float)
    y, x = np.ogrid[-1:1:224j, -1:1:224j]
    glow = 0.7 * np.exp(-(x**2 / 0.15 + y**2 / 0.4))[..., None]
    operation[:4] = operation[:4] * (1 - glow) + glow * (0, 255, 0)
    recording = [*operation, *frames.read(room_places), face(frames.size)]
    tinted = [(frame * np.array(gains)).clip(0, 255).astype(np.uint8) for frame in recording]
    found = hidden(write("a.mp4", frames=tinted, fps=1))
    # Hiding loses about one fluorescent frame in twenty, and one of these four is such a frame.
    assert found[:4].sum() <= 1 and not found[4:11].any() and found[11:].all()


@pytest.mark.slow
def test_compression_under_a_cast_does_not_make_the_room_look_like_tissue(real_data):
    frames, room_places = real_frames(real_data, "video01")
    Path("frames").mkdir()
    # They lie three seconds apart, so that none is hidden for a neighbour's sake.
    for k, frame in enumerate(frames.read([*range(20, 340, 20), *room_places])):
        tinted = (frame * np.array([1.3, 0.75, 0.75])).clip(0, 255).astype(np.uint8)
        Image.fromarray(tinted).save(f"frames/{3 * k}.jpg", quality=70)
    found = np.array([shown.is_hidden for shown in Hiding(open_frames("frames"), 1, False)])
    assert found[:16].sum() <= 1 and found[16:].all()


@pytest.mark.slow
def test_a_real_recording_of_nothing_but_the_room_is_refused(real_data):
    frames, room_places = real_frames(real_data, "video03")
    with pytest.raises(NotEndoscopic):
        hidden(write("a.mp4", frames=list(frames.read(room_places)), fps=1))


@pytest.mark.slow
def test_a_face_is_hidden_in_another_operation_without_a_border(real_data):
    frames = open_frames(real_data / "laparoscopy-1080p.mp4", 5, (270, 480))
    recording = list(frames.read(range(len(frames))))
    recording[22] = face(frames.size)
    found = hidden(write("a.mp4", frames=recording, fps=5), 5)
    # The face has a margin of a second. Of the 39 other frames, 95% must be kept.
    assert found[17:28].all() and found.sum() <= 11 + 1


def test_a_clip_hides_the_room_and_the_margin_of_a_room_that_it_leaves_out(operation):
    Path("data/labels.csv").write_text("video,start,end,phase\nop,0,3.6,access\nop,5,10,cut\n")
    for label, expected in (("access", range(15, 18)), ("cut", range(10))):
        spirit("clips", "data", "--label", label, "--out", label)
        (clip,) = Path(label).glob("*.mp4")
        frames = played(clip).values()
        assert [k for k, frame in enumerate(frames) if np.ptp(frame) < 12] == list(expected)
        assert max(map(blue_share, frames)) == 0
