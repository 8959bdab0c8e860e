"""`spirit clips`, read back with PyAV."""

import csv
import stat
from pathlib import Path

import av
import numpy as np
import pytest
from command import refused, spirit
from footage import colour_error, index_of, picture, write
from spirit.loader import open_frames

pytestmark = pytest.mark.usefixtures("nothing_to_hide")

LABELS = """video,start,end,phase
smith,0,1.3,open
smith,1.3,2.5,clip
smith,2.5,3,open
smith,3,4,clip
jones,0,4,open
"""


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def played(path):
    with av.open(str(path)) as file:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]


def cut(folder="out"):
    """Return the source's frames that each clip shows, in the key's order."""
    clips = (played(Path(folder, f"{row['clip']}.mp4")) for row in table(f"{folder}-key.csv"))
    return [[index_of(frame) for _, frame in clip] for clip in clips]


@pytest.fixture(autouse=True)
def recordings():
    Path("data").mkdir()
    Path("data/labels.csv").write_text(LABELS)
    write("data/smith.mp4")
    write("data/jones.mp4", first=200)


@pytest.mark.slow
def test_a_clip_has_the_frames_that_start_in_its_stretch():
    spirit("clips", "data", "--label", "Clip", "--out", "out")
    assert cut() == [list(range(33, 63)), list(range(75, 100))]
    key = table("out-key.csv")[0]
    assert (key["video"], key["start"], key["end"]) == ("smith", "1.32", "2.52")
    clip = played(f"out/{key['clip']}.mp4")
    np.testing.assert_allclose([time for time, _ in clip], np.arange(30) / 25, atol=1e-4)
    error = clip[0][1].astype(float) - played("data/smith.mp4")[33][1]
    assert np.abs(error).mean() < 2 and colour_error(clip[0][1]) <= 5


@pytest.mark.slow
def test_margins_stay_within_the_recording_and_join_stretches_that_meet():
    spirit("clips", "data/labels.csv", "--label=clip", "--before=0.5", "--after=9", "--out=out")
    assert cut() == [list(range(20, 100))]
    rows = [(r["start"], r["end"], r["label"], r["source"]) for r in table("out/clips.csv")]
    assert rows[:2] == [("0", "0.5", "open", "person"), ("0.5", "1.7", "clip", "person")]


def test_uneven_frames_keep_their_times_and_odd_sides_get_one_more_pixel():
    times = [0, 100, 1300, 1340, 2000, 2499, 2500, 3900]
    frames = [picture(k, 191, 127) for k in range(len(times))]
    write("data/smith.mp4", times=times, frames=frames, pixels="yuv444p")
    spirit("clips", "data", "--label", "clip", "--out", "out")
    assert cut() == [[2, 3, 4, 5], [7]]
    clip = played(f"out/{table('out-key.csv')[0]['clip']}.mp4")
    np.testing.assert_allclose([time for time, _ in clip], [0, 0.04, 0.7, 1.199], atol=1e-4)
    with av.open(str(next(Path("out").glob("*.mp4")))) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.height, codec.width, codec.pix_fmt) == (128, 192, "yuv420p")


@pytest.mark.slow
def test_nothing_in_the_folder_names_a_patient_and_a_second_call_adds_to_it():
    spirit("clips", "data", "--label", "clip", "--out", "out")
    for _ in range(2):
        spirit("clips", "data", "--out", "out")
    assert cut()[2:] == [list(range(200, 300)), list(range(100))]
    assert len(list(Path("out").glob("*.mp4"))) == 4
    assert len({row["video"] for row in table("out/clips.csv")}) == 4
    for path in Path("out").iterdir():
        assert b"smith" not in path.name.encode() + path.read_bytes()
    assert stat.S_IMODE(Path("out-key.csv").stat().st_mode) == 0o600


def test_sound_and_metadata_are_dropped(real_data):
    Path("labels.csv").write_text("video,start,end,phase\nlaparoscopy-1080p,2,2.2,sew\n")
    source = real_data / "laparoscopy-1080p.mp4"
    arguments = "--label", "sew", "--recordings", source, "--show-out-of-body"
    spirit("clips", "labels.csv", *arguments, "--out", "out")
    (path,) = Path("out").glob("*.mp4")
    with av.open(str(path)) as file, av.open(str(source)) as original:
        assert [stream.type for stream in file.streams] == ["video"]
        assert "creation_time" not in file.metadata
        ours = [frame.to_ndarray()[:1080] for frame in file.decode(video=0)]
        theirs = next(f for f in original.decode(video=0) if f.time >= 2).to_ndarray()[:1080]
    assert len(ours) == 5
    assert 10 * np.log10(255**2 / np.square(ours[0] - theirs.astype(float)).mean()) > 44


@pytest.mark.slow
def test_predictions_find_their_recordings_and_refuse_a_namesake(phase_run):
    spirit("predict", phase_run, "data/smith.mp4", "--out", "said", "--segments", "said.csv")
    label = table("said.csv")[0]
    for source in ("said", "said.csv"):
        spirit("clips", source, "--label", label["phase"], "--out", "out")
        assert list(range(25 * int(label["end"]))) in cut()
    assert {row["source"] for row in table("out/clips.csv")} == {"model"}
    Path("data/jones.mp4").replace("data/smith.mp4")
    assert "is not the recording" in refused("clips", "said", "--out", "other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "--label", "clipp"], "clip"),
        (["data", "--key", "out/key.csv"], "passed on"),
        (["data", "--key", "data/labels.csv"], "would be lost"),
        (["data", "--recordings", "data/labels.csv"], "no video file, or more than one"),
    ],
)
def test_mistakes_are_refused_before_anything_is_cut(arguments, message):
    assert message in refused("clips", *arguments, "--out", "out")
    assert not list(Path().glob("out/*.mp4"))


def test_a_folder_with_other_files_is_refused():
    assert "passed on too" in refused("clips", "data", "--out", "data")


def test_a_dropped_video_gets_no_clip_and_keeps_none():
    command = "clips", "data", "--show-out-of-body", "--out", "out"
    spirit(*command)
    dropping = *command, "--set", "data.drop=[smith]"
    assert "1 clip of smith" in refused(*dropping)
    spirit(*dropping, "--overwrite")
    (clip,) = Path("out").glob("*.mp4")
    assert index_of(played(clip)[0][1]) == 200


def test_a_clip_does_not_outlast_the_labels_that_it_was_cut_by():
    command = "clips", "data", "--label", "clip", "--out", "out"
    spirit(*command)
    spirit(*command, "--before", "0.2")
    assert len(list(Path("out").glob("*.mp4"))) == 4
    Path("data/labels.csv").write_text(LABELS.replace("1.3", "2"))
    assert "2 clips from an earlier call whose labels have changed" in refused(*command)
    spirit(*command, "--overwrite")
    assert len(list(Path("out").glob("*.mp4"))) == 3


def test_corrections_of_a_namesake_are_refused(phase_run):
    spirit("predict", phase_run, "data/smith.mp4", "--out", "predicted")
    write("data/smith.mp4", first=400)
    for command in ("clips", "summary"):
        message = refused(command, "predicted", "--corrections", "data", "--out", "out")
        assert "is not the recording that was predicted as smith" in message


def test_a_clip_is_outdated_too_if_its_label_has_grown():
    command = "clips", "data", "--label", "clip", "--out", "out"
    spirit(*command)
    Path("data/labels.csv").write_text(LABELS.replace("1.3", "0.4"))
    assert "1 clip from an earlier call whose labels have changed" in refused(*command)


def test_corrections_may_lie_beside_a_converted_copy_but_not_beside_another_video(phase_run):
    spirit("predict", phase_run, "data/smith.mp4", "--out", "predicted")
    Path("fixes").mkdir()
    header = "video,start,end,phase,source,footage\n"
    Path("fixes/a.csv").write_text(f"{header}smith,0,2,open,corrected,40\n")
    command = "summary", "predicted", "--corrections", "fixes", "--out", "out"
    assert "but the predicted one lasts 4 s" in refused(*command)
    Path("fixes/a.csv").write_text(f"{header}smith,0,2,open,corrected,4\n")
    pictures = list(open_frames("data/smith.mp4", fps=10, size=(64, 96)).read(range(40)))
    write("fixes/smith.mp4", frames=pictures, fps=10)
    spirit(*command)
    for other in (pictures + pictures[:15], pictures[::-1]):
        write("fixes/smith.mp4", frames=other, fps=10)
        assert "is not the recording that was predicted" in refused(*command)


def test_corrections_that_do_not_fit_are_refused_unless_their_video_is_dropped(phase_run):
    Path("data/smith.mp4").rename("op05.mp4")
    write("op06.mp4", first=7)
    spirit("predict", phase_run, "op05.mp4", "op06.mp4", "--out", "predicted")
    Path("fixes").mkdir()
    command = "summary", "predicted", "--corrections", "fixes", "--out", "out"
    Path("fixes/a.csv").write_text("video,start,end,phase\nOP_5,0,2,open\n")
    assert "corrects OP_5, and the predictions have op05" in refused(*command)
    spirit(*command, "--set", "data.drop=OP_5")
    Path("fixes/a.csv").write_text("video,start,end,phase\nop05,0,2,open\n")
    write("fixes/op05.mp4", 150)
    assert "is not the recording that was predicted" in refused(*command)
    spirit(*command, "--set", "data.drop=op05")
