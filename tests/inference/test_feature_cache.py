"""A frame passes through a frozen backbone once, whoever asks, and its result is a fresh one's."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import spirit
import torch
from encoded import count_encoded
from footage import write, write_folder
from mishaps import write_video
from spirit.inference import Predictor, Stream, token_cache
from spirit.loader import open_frames
from spirit.storage.cache.usage import list_entries
from spirit.training.runtime import devices

pytestmark = pytest.mark.usefixtures("five_videos")

SHORT_GOP = "libx264", {"x264-params": "keyint=3:min-keyint=3:scenecut=0"}
STUDY = """
[data]
root = "data"
format = "table"
size = [32, 32]
clip_len = 1
train = ["a", "b", "c"]
val = []
test = ["d", "e"]
[model]
backbone = "test_vit"
backbone_options = {depth = 2, patch_size = 8, embed_dim = 32}
pretrained = false
frozen_blocks = "all"
"""
MODELS = {
    "phases": {"task": "phases", "model.head": "instruments", "sequence.model": "hmm-ensemble"},
    "tools": {"model.head": "prototypes", "model.head_options": {"prototypes": 8}},
}


def train(name, **settings):
    Path("study.toml").write_text(STUDY)
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    return spirit.train("study.toml", MODELS[name] | settings, out=name)


def scores(run, recording, **options):
    return Predictor(run).predict(recording, **options).values


def empty_cache():
    shutil.rmtree("cache")


@pytest.mark.parametrize("order", [("phases", "tools"), ("tools", "phases")])
@pytest.mark.slow
def test_a_study_encodes_each_frame_once_and_gets_what_a_fresh_cache_gives(order, monkeypatch):
    encoded = count_encoded(monkeypatch)
    runs = [train(name) for name in order]
    for run in runs:
        spirit.evaluate(run, "train")
        for video in ("data/a.mp4", shutil.copy("data/d.mp4", "copy.mp4")):
            spirit.features(run, video)
            scores(run, video)
    assert sum(encoded) == 5 * 10

    new = write_video("new.mp4", 777)
    shared = [(scores(run, new), spirit.features(run, new).features) for run in runs]
    assert sum(encoded) == 6 * 10
    for run, (values, features) in zip(runs, shared, strict=True):
        empty_cache()
        np.testing.assert_array_equal(scores(run, new), values)
        np.testing.assert_array_equal(spirit.features(run, new).features, features)
        # A stream knows no cache.
        stream, frames = Stream(run), open_frames(new, size=(32, 32)).read(range(10))
        live = [stream.push(frame, number) for number, frame in enumerate(frames)]
        if Predictor(run).online:
            np.testing.assert_allclose(live, values, atol=1e-5)


@pytest.mark.slow
def test_another_rate_encodes_only_the_frames_that_are_new(monkeypatch):
    run, folder = train("phases"), write_folder(Path("frames"), range(24))
    encoded = count_encoded(monkeypatch)
    cached = [spirit.features(run, folder, folder_fps=rate).features for rate in (4, 6, 2)]
    assert sum(encoded) == len({*range(0, 24, 4), *range(0, 24, 6), *range(0, 24, 2)})
    empty_cache()
    every = spirit.features(run, folder, folder_fps=1).features
    for rate, features in zip((4, 6, 2), cached, strict=True):
        np.testing.assert_allclose(features, every[::rate], atol=1e-5)


def test_a_tolerance_is_the_models_own_in_training_evaluation_and_prediction(monkeypatch):
    for k, id in enumerate("abcde"):
        write(f"data/{id}.mp4", 50, fps=5, first=100 * k, codec=SHORT_GOP)
    encoded = count_encoded(monkeypatch)
    run = train("phases", data__tolerance=1)
    stored = np.loadtxt("phases/eval/test/predictions/d-scores.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(scores(run, "data/d.mp4"), stored[:, 1:], atol=1e-4)
    assert sum(encoded) == 5 * 10

    chosen = open_frames("data/d.mp4", tolerance=0.99).source_frames
    assert (chosen != np.arange(0, 50, 5)).any()
    store = open_frames("data/d.mp4", 5, (32, 32)).select(chosen, range(10)).read(range(10))
    from_pixels = Predictor(run)._models[0].encode(torch.from_numpy(store))[:, 0]
    np.testing.assert_allclose(spirit.features(run, "data/d.mp4").features, from_pixels, atol=1e-5)


@pytest.mark.slow
def test_a_command_that_is_stopped_goes_on_from_its_last_shard(monkeypatch):
    run, video = train("phases"), write("long.mp4", 100, fps=1)
    monkeypatch.setattr(token_cache, "SHARD_FRAMES", 32)
    encode, calls = token_cache.TokenCache._encode, iter(range(99))

    def stopping(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return encode(*arguments)

    monkeypatch.setattr(token_cache.TokenCache, "_encode", stopping)
    with pytest.raises(KeyboardInterrupt):
        scores(run, video)
    encoded = count_encoded(monkeypatch)
    resumed = scores(run, video)
    assert sum(encoded) == 100 - 2 * 32
    empty_cache()
    np.testing.assert_array_equal(scores(run, video), resumed)


@pytest.mark.slow
def test_the_budget_holds_and_changes_no_score():
    # A video's grids take 20 kB, and its tokens for phases 3 kB.
    budget = 80_000
    runs = [train(name, cache__budget_gb=budget / 1e9) for name in ("phases", "tools")]
    videos = [write_video(f"{k}.mp4", 600 + 30 * k) for k in range(4)]
    videos.append(write("long.mp4", 60, fps=1))
    tight = []
    for video in videos:
        tight.append([scores(run, video) for run in runs])
        assert sum(entry.bytes for entry in list_entries()) <= 1.1 * budget
    for video, expected in zip(videos, tight, strict=True):
        for run, values in zip(runs, expected, strict=True):
            weights = shutil.copy(Path(run, "weights.safetensors"), "alone.safetensors")
            empty_cache()
            np.testing.assert_array_equal(scores(weights, video), values)


def test_all_that_is_cached_is_as_private_as_its_recording():
    run = train("phases")
    empty_cache()
    scores(run, "data/a.mp4")
    Path("data/a.mp4").chmod(0o600)
    scores(run, "data/a.mp4")
    (features,) = Path("cache").rglob("*.features.npy")
    assert stat.S_IMODE(features.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("native", "trained", "asked", "expected"),
    [
        (True, "auto", "auto", True),
        (True, "auto", "fp32", False),
        (True, "fp32", "auto", False),
        (False, "auto", "auto", False),
    ],
)
@pytest.mark.slow
def test_bf16_is_for_a_cpu_that_has_it_unless_fp32_is_named(
    native, trained, asked, expected, monkeypatch
):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: native)
    monkeypatch.setattr(devices, "FEWEST_PARAMETERS_FOR_BF16", 0)
    run = train("tools", runtime__precision=trained)
    values = Predictor(run, precision=asked).predict("data/d.mp4").values
    exact = Predictor(run, precision="fp32").predict("data/d.mp4").values
    assert (values != exact).any() == expected
    np.testing.assert_allclose(values, exact, atol=0.05)
