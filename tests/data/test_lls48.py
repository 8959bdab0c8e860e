"""LLS48, on generated files in its layout. Each frame spells its clip and its place in it."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from command import TINY, refused, sets, spirit
from footage import index_of, write_folder
from spirit.config.settings import for_dataset
from spirit.data.readers import read_labels
from spirit.data.recordings import open_dataset, open_recordings
from spirit.errors import InputError
from spirit.loader import ClipLoader

ROOT = Path("LLS48")
TABLE = ROOT / "dataframe/LLS48_TRI195.csv"
NAMES = {
    "instrument": ["bulldog", "bulldog clamp"],
    "verb": ["clamp", "null_verb"],
    "target": ["bulldog", "null_target"],
    "triplet": [
        "bulldog clamp, clamp, bulldog",
        "bulldog, clamp, bulldog",
        "bulldog clamp, null_verb, null_target",
    ],
}
CLIPS = (1, 2, 7)


def write_dataset(videos=1):
    for folder in ("dict", "dataframe", "splits"):
        (ROOT / folder).mkdir(parents=True)
    for kind, names in NAMES.items():
        lines = [f"{id}: {name}\n" for id, name in enumerate(names)]
        (ROOT / f"dict/{kind}_class_mapping.txt").write_text("".join(lines))
    rows = [["video", "clip_name", "image_path", "triplets_idx", "tri0", "tri1", "tri2"]]
    for video in range(1, videos + 1):
        for clip in reversed(CLIPS):
            folder = ROOT / f"data/VID{video:02}/{video:02}_{clip:03}"
            folder.parent.mkdir(parents=True, exist_ok=True)
            write_folder(folder, [10 * clip + frame for frame in range(1, 6)])
            for frame, file in enumerate(sorted(folder.iterdir()), 1):
                # Bytes after a picture's end keep the operations from being copies of each other.
                file.write_bytes(file.read_bytes() + bytes(video))
                image = file.rename(folder / f"frame_{frame:05}.png").relative_to(ROOT / "data")
                flags = [int(frame % 3 == triplet) for triplet in range(3)]
                rows.append([folder.parent.name, folder.name, image, "[0, 1]", *flags])
    with TABLE.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(rows)
    folds = {str(k): [f"VID{k + 1:02}"] for k in range(videos)}
    (ROOT / "splits/folds.json").write_text(json.dumps({"folds": folds}))


def opened(*settings):
    config = for_dataset(ROOT, "lls48", ["data.size=[64,96]", *settings])
    dataset = open_dataset(config.data)
    return open_recordings(dataset, dataset.ids, config)


def test_labels_meet_their_frames():
    write_dataset()
    (recording,) = opened()
    frames = recording.frames.read(recording.positions(recording.video.seconds))
    shown = np.array([index_of(frame) for frame in frames])
    assert shown.tolist() == [10 * clip + frame for clip in CLIPS for frame in range(1, 6)]
    assert (recording.video.flags("triplet", 3) == np.eye(3, dtype=bool)[shown % 10 % 3]).all()
    triplets = read_labels(ROOT, "lls48").classes.ontology.triplets
    assert triplets == ((1, 0, 0), (0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize(("clip_len", "stride"), [(5, 1), (8, 1), (2, 95)])
def test_no_clip_crosses_from_one_of_the_datasets_clips_into_another(clip_len, stride):
    write_dataset()
    (recording,) = opened(f"data.clip_len={clip_len}", f"data.stride={stride}")
    (batch,) = ClipLoader([recording.frames], clip_len, stride, batch_size=15)
    shown = np.array([index_of(frame) for frame in batch.frames])[batch.index]
    assert len(shown) == 15
    assert (shown // 10 == shown[:, -1:] // 10).all()


@pytest.mark.parametrize("setting", ["data.lookback=[96]", "data.stride=14"])
def test_a_clip_that_would_cross_is_refused(setting):
    write_dataset()
    with pytest.raises(InputError, match="would mix them"):
        opened(setting)


def test_each_fold_tests_its_published_operations_and_validates_on_others():
    write_dataset(videos=5)
    for number, fold in enumerate(read_labels(ROOT, "lls48").splits["crossval"], 1):
        assert fold.test == [f"VID{number:02}"]
        assert len(fold.val) == 1
        assert sorted(fold.train + fold.val + fold.test) == [f"VID{k:02}" for k in range(1, 6)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("VID01/01_002/frame_00003", "../01_002/frame_00003", "is not of the form"),
        ("01_002/frame_00003", "01_002/frame_00004", "frame 204 is listed twice"),
        ("01_002/frame_00003", "01_009/frame_00003", "missing: .*01_009/frame_00003.png"),
        ('",0,1,0', '",0,2,0', "are not all 0 or 1"),
        ("tri2", "tri9", "has no column tri2"),
    ],
)
def test_faults_are_named(old, new, cause):
    write_dataset()
    TABLE.write_text(TABLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        opened()


def test_without_the_dataset_the_message_says_where_to_download_it():
    assert "CurConMix-TMI/releases" in refused("train", "lls48", *sets(*TINY))


@pytest.mark.slow
def test_the_config_trains_and_scores_whole_operations():
    write_dataset(videos=5)
    settings = sets(*TINY, f"data.root={ROOT}", "data.fold=2", "data.clip_len=5")
    spirit("train", "lls48", "--out", "run", *settings)
    (path,) = Path("run").rglob("test/results.json")
    assert list(json.loads(path.read_text())["by_video"]) == ["VID02"]


def test_the_published_folds_are_required():
    write_dataset()
    check, example = ("data", "check", ROOT, "--format", "lls48"), '{"folds": {"0": ["VID01"]}}'
    (ROOT / "splits/folds.json").write_text('{"folds": [["VID01"]]}')
    assert example in refused(*check)
    (ROOT / "splits/folds.json").unlink()
    assert "folds.json: no such file" in refused("train", "lls48", *sets(f"data.root={ROOT}"))


def test_predictions_for_folders_of_clips_are_sent_to_eval():
    write_dataset()
    Path("p.json").write_text(json.dumps({"01_001": {"1": [0.1, 0.2, 0.3]}}))
    assert "spirit eval RUN" in refused("score", "p.json", "--data", ROOT, "--format", "lls48")
