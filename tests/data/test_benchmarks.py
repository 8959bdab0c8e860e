"""The benchmark formats. Frames spell their own number, so a shift against the labels shows."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from command import sets, spirit
from footage import index_of, write, write_folder
from labelled import flags
from spirit.config.settings import for_dataset
from spirit.data.labels.classes import published
from spirit.data.readers import read_labels
from spirit.data.recordings import open_dataset, open_recordings
from spirit.errors import InputError


def save(path, content, windows=False):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(
        text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n"
    )


def opened(format, fps=1):
    """Return the only video's labels, and what the frame of each spells."""
    config = for_dataset(Path(), format, ["data.size=[64,96]", f"data.fps={fps}"])
    (recording,) = open_recordings(dataset := open_dataset(config.data), dataset.ids, config)
    frames = recording.frames.read(
        np.searchsorted(recording.frames.numbers, recording.video.seconds * fps)
    )
    return recording.video, [index_of(frame) for frame in frames]


def recording(path, as_video, numbers):
    """Write 4 s of video at 25 fps, or a folder with these numbers."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write(f"{path}.mp4") if as_video else write_folder(Path(path), numbers)


def row(triplet, phase=2):
    parts = (
        published("cholect50").ontology.triplets[triplet] if 0 <= triplet < 100 else (-1, -1, -1)
    )
    return [triplet, parts[0], *[-1] * 5, parts[1], parts[2], *[-1] * 5, phase]


both = pytest.mark.parametrize(("as_video", "windows"), [(False, False), (True, True)])


@both
def test_cholect50(as_video, windows):
    recording("videos/VID01", as_video, [0, 1, 3])
    save(
        "labels/VID01.json", {"annotations": {"3": [row(7), row(99)], "1": [row(-1, -1)]}}, windows
    )
    video, shown = opened("cholect50")
    assert shown == ([25, 75] if as_video else [1, 3])
    assert (np.argwhere(flags(video, "triplet")).tolist(), video.ids("phase").tolist()) == (
        [[1, 7], [1, 99]],
        [-1, 2],
    )


@both
def test_cholect45(as_video, windows):
    recording("data/VID01", as_video, [0, 1, 2])
    save(
        "triplet/VID01.txt",
        "".join(f"{n}," + ",".join("01"[k == n + 5] for k in range(100)) + "\n" for n in (0, 2)),
        windows,
    )
    video, shown = opened("cholect45")
    assert shown == ([0, 50] if as_video else [0, 2])
    assert np.argwhere(flags(video, "triplet")).tolist() == [[0, 5], [1, 7]]


@both
@pytest.mark.parametrize("fps", [1, 4])
def test_multibypass_finds_an_uncut_videos_frame_by_raw_id(as_video, windows, fps):
    recording("videos/C3V1", as_video, [0, 1, 2])
    images = [
        {"id": k, "raw_id": 13 + 25 * k, "fps": 25, "file_name": "", "phase_label": None}
        for k in (2, 0, 1)
    ]
    save(
        "label_files_challenge/C3V1.json",
        {"images": images, "annotations": [{"image_id": 2, "category_id": 84}]},
        windows,
    )
    video, shown = opened("multibypass", fps)
    assert shown == ([13, 38, 63] if as_video else [0, 1, 2])
    assert (np.argwhere(flags(video, "triplet")).tolist(), video.facts) == (
        [[2, 84]],
        {"centre": "C3"},
    )


@pytest.mark.parametrize("fps", [1, 8])
@pytest.mark.parametrize("style", ["names", "ids"])
def test_cholec80_meets_samples_by_time_and_a_longer_video_shifts_nothing(style, fps):
    Path("videos").mkdir()
    write("videos/video01.mp4", 101)
    rows = [f"{n}\t{'Preparation' if n < 50 else 'ClippingCutting'}\n" for n in range(100)]
    text = "Frame\tPhase\n" + "".join(rows) if style == "names" else "0\t0\n25\t0\n50\t2\n75\t2\n"
    save("phase_annotations/video01-phase.txt", text, windows=True)
    video, shown = opened("cholec80", fps)
    assert shown == video.numbers.tolist() == [0, 25, 50, 75]
    assert video.ids("phase").tolist() == [0, 0, 2, 2]
    checked = spirit("data", "check", ".", "--format", "cholec80", *sets(f"data.fps={fps}"))
    assert "longer than its labels" in checked.output


def test_a_phase_file_may_be_quoted_and_its_first_row_is_never_taken_for_a_header():
    save("video01-phase.txt", 'Study\n"Frame"\t"Phase"\n"0"\t"Preparation"\n"25"\t"3"\n')
    assert read_labels(Path(), "cholec80").videos["video01"].ids("phase").tolist() == [0, 3]
    for first in ("NaN\tPreparation", "\tPreparation", "n/a 0"):
        save("video01-phase.txt", f"Frame\tPhase\n{first}\n25\t3\n")
        with pytest.raises(InputError, match="row 2 is not a frame number"):
            read_labels(Path(), "cholec80").require_videos(["video01"])


def test_cataract101():
    recording("videos/case_269", True, [])
    save("videos.csv", "VideoID;Frames;FPS;Surgeon;Experience\n269;100;25;4;2\n", windows=True)
    save("phases.csv", "Phase;Meaning\n1;Incision\n2;Rhexis\n")
    save("annotations.csv", "VideoID;FrameNo;Phase\n269;10;1\n269;51;2\n")
    video, shown = opened("cataract101")
    assert (shown, video.ids("phase").tolist(), video.facts) == (
        [25, 50, 75],
        [0, 0, 1],
        {"surgeon": "4"},
    )


@both
def test_multibypass140s_files_count_from_one(as_video, windows):
    folder = recording("bern/BBP01", as_video, [1, 2, 3, 4])
    for path in [] if as_video else list(folder.iterdir()):
        path.rename(folder / f"BBP01_00{path.name}")
    names = published("multibypass").phases
    spans = [(0, 1500, names[0], 0), (1500, 3200, names[1], 1), (0, 900, "out_of_body", 12)]
    keys = ("start", "end", "label_name", "label_id")
    save(
        "bern/labels_by70/BBP01.mp4.json",
        {"phases": [dict(zip(keys, s, strict=True)) for s in spans]},
        windows,
    )
    video, shown = opened("multibypass140")
    assert shown == ([0, 25, 50, 75] if as_video else [1, 2, 3, 4])
    assert (video.numbers.tolist(), video.ids("phase").tolist()) == ([1, 2, 3, 4], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"1": [row(100)]}, "VID01.json: frame 1 has triplet id 100, but .* 0-99"),
        ({"1": [[5, 3, *row(5)[2:]]]}, "VID01.json: frame 1 has instrument, verb and target"),
        ({"1": [row(5)[:9]]}, "VID01.json: frame 1 has a row of 9"),
        ({"2": [row(5)]}, "VID01: frame 2 is labelled but is missing"),
        ([], "VID01.json: is not a cholect50 file"),
    ],
)
def test_faults_name_the_file_and_frame(annotations, cause):
    recording("videos/VID01", False, [0, 1, 3])
    save("labels/VID01.json", {"annotations": annotations})
    with pytest.raises(InputError, match=cause):
        opened("cholect50")


def test_the_real_cholect50_sample(real_data):
    dataset = read_labels(real_data / "cholect50-sample", "cholect50")
    assert [len(video.numbers) for video in dataset.require_videos(dataset.ids)] == [
        243,
        164,
        160,
        441,
    ]
    assert dataset.classes.ontology == published("cholect50").ontology


@pytest.mark.parametrize("kind", ["phases", "steps"])
def test_the_real_multibypass140_labels(real_data, kind):
    dataset = read_labels(
        real_data / "multibypass140-labels", "multibypass140", {"steps": kind == "steps"}
    )
    assert {video.facts["centre"] for video in dataset.require_videos(dataset.ids)} == {
        "bern",
        "strasbourg",
    }
    for video in dataset.videos.values():
        spans = [
            s
            for s in json.loads(video.label_file.read_text())[kind]
            if s["label_name"] not in ("out_of_body", "severe_index")
        ]
        for second, phase in zip(video.seconds[::97], video.ids("phase")[::97], strict=True):
            assert phase in [s["label_id"] for s in spans if s["start"] <= 1000 * second < s["end"]]


def test_the_real_cataract101_labels(real_data):
    root = real_data / "cataract101-labels"

    def table(name):
        return list(csv.DictReader((root / name).read_text().splitlines(), delimiter=";"))

    dataset = read_labels(root, "cataract101")
    assert len(dataset.require_videos(dataset.ids)) == 101 and not dataset.problems
    assert dataset.classes.phases == tuple(row["Meaning"] for row in table("phases.csv"))
    for row in table("videos.csv"):
        video = dataset.videos[f"case_{row['VideoID']}"].at_rate(None)
        assert video.numbers[-1] == int(row["Frames"]) - 1
        assert (video.clock.rate, video.facts["surgeon"]) == (25, row["Surgeon"])
    for row in table("annotations.csv"):
        video = dataset.videos[f"case_{row['VideoID']}"].at_rate(None)
        assert video.ids("phase")[video.numbers == int(row["FrameNo"])] == [int(row["Phase"]) - 1]


def test_the_real_cholect45_labels(real_data):
    dataset = read_labels(real_data / "cholect45-labels", "cholect45")
    assert len(dataset.require_videos(dataset.ids)) == 6
    for video in dataset.videos.values():
        rows = np.loadtxt(video.label_file, int, delimiter=",")
        assert np.array_equal(video.numbers, rows[:, 0])
        assert np.array_equal(flags(video, "triplet"), rows[:, 1:])
