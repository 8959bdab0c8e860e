"""Features at any rate and at any times meet the labels of the same moment, or are refused."""

from pathlib import Path

import numpy as np
import pytest
import tomllib
from command import results, sets, spirit
from spirit import InputError
from spirit.config.schema import Data
from spirit.data.recordings import open_dataset

LENGTHS = (200, 240, 280, 320)


def save(times_of, with_seconds, lengths=LENGTHS, width=4, tell_time=False):
    """A row holds noise, its phase, which changes halfway, and its own time if asked."""
    rows = ["video,start,end,phase"]
    for k, length in enumerate(lengths):
        rows += [f"v{k},0,{length // 2},open", f"v{k},{length // 2},{length},cut"]
        times = times_of(length)
        table = np.random.default_rng(k).normal(0, 0.1, (len(times), width))
        table[:, 1] += times >= length // 2
        if tell_time:
            table[:, 0] = times / 1000
        np.savez(f"v{k}", features=table, **({"seconds": times} if with_seconds else {}))
    Path("labels.csv").write_text("\n".join(rows))


def read(**settings):
    dataset = open_dataset(Data(root=".", format="table", features=".", **settings))
    return dataset, [dataset.features.labelled(v) for v in dataset.require_videos(dataset.ids)]


@pytest.mark.parametrize("label_fps", [1, 2])
@pytest.mark.parametrize("fps", [0.25, 1.875, 7.5, 30000 / 1001, 25])
def test_each_label_meets_the_latest_row_at_any_rate(fps, label_fps):
    save(lambda length: np.arange(0, length, 1 / fps), False, tell_time=True)
    dataset, videos = read(fps=fps, label_fps=label_fps)
    assert not dataset.problems
    for length, (video, seconds, rows) in zip(LENGTHS, videos, strict=True):
        assert len(video.seconds) == length * label_fps and np.isin(video.seconds, seconds).all()
        age = seconds - 1000 * rows[:, 0]
        assert age.min() > -0.001 and age.max() < 1 / fps + 0.001


@pytest.mark.parametrize(("real", "given"), [(7.5, 7), (7.5, 8), (25, 24), (30, 29.7), (15, 30)])
def test_a_rate_that_would_drift_is_refused(real, given):
    save(lambda length: np.arange(0, length, 1 / real), False)
    with pytest.raises(InputError, match=rf"{real} a second would fit.*data\.fps"):
        read(fps=given)


def test_videos_that_go_on_after_their_labels_only_get_a_notice():
    save(lambda length: np.arange(length + 9), False)
    dataset, _ = read()
    assert "its last 9 s are unlabelled" in dataset.problems[0].message


@pytest.mark.parametrize(
    ("times_of", "lacking"),
    [
        (lambda length: np.arange(0.267, length, 1 / 7.5), []),
        (lambda length: np.arange(-1.5, length), []),
        (lambda length: np.arange(2, length, 4), []),
        (lambda length: np.arange(30, length), range(30)),
        (lambda length: np.delete(np.arange(length), range(50, 70)), range(50, 70)),
    ],
)
def test_seconds_may_start_anywhere_or_be_sparse(times_of, lacking):
    save(times_of, True)
    dataset, videos = read()
    assert bool(dataset.problems) == bool(lacking)
    for length, (video, seconds, _) in zip(LENGTHS, videos, strict=True):
        assert video.seconds.tolist() == sorted({*range(length)} - {*lacking})
        assert np.isin(video.seconds, seconds).all()


@pytest.mark.parametrize(("scale", "offset"), [(25, 0), (1 / 60, 0), (1, 3600)])
def test_seconds_of_another_clock_are_refused(scale, offset):
    save(lambda length: offset + scale * np.arange(length), True)
    with pytest.raises(InputError, match="must count the video's seconds"):
        read()


@pytest.mark.parametrize(("rows", "width"), [(64, 64), (70, 80)])
def test_a_shape_whose_time_axis_is_in_doubt_is_refused(rows, width):
    save(lambda _: np.arange(rows), False, [64, 64], width)
    with pytest.raises(InputError, match="either axis could be time"):
        read()
    save(lambda _: np.arange(rows), True, [64, 63], width)
    assert read()[0].features.width == width


@pytest.mark.parametrize(
    ("times_of", "settings"),
    [
        (lambda length: np.arange(0, length, 1 / 7.5), ["data.fps=7.5"]),
        (lambda length: np.delete(np.arange(10.5, length), range(50, 70)), []),
    ],
)
def test_from_init_to_a_score(times_of, settings):
    save(times_of, with_seconds=not settings)
    spirit("init", ".", *sets(*settings))
    trained = results("train", "spirit.toml", "--out", "run")
    assert trained["accuracy"] > 0.95
    assert results("eval", "run")["accuracy"] == trained["accuracy"]


@pytest.mark.parametrize(("fps", "label_fps"), [(15, 5), (7.5, 5), (2.5, 2)])
def test_init_chooses_the_rate_of_labels_up_to_that_of_the_features(fps, label_fps):
    for k in range(3):
        gestures = ((0, 1.1, "hold"), (1.1, 1.4, "cut"), (1.4, 2, "pull"))
        starts = range(0, 20 + 2 * k, 2)
        rows = (f"{n + a},{n + b},{name}" for n in starts for a, b, name in gestures)
        Path(f"v{k}.csv").write_text("\n".join(["start,end,phase", *rows]))
        np.save(f"v{k}", np.random.default_rng(k).random((round((20 + 2 * k) * fps), 4)))
    spirit("init", ".", *sets(f"data.fps={fps}"))
    assert tomllib.loads(Path("spirit.toml").read_text())["data"]["label_fps"] == label_fps
