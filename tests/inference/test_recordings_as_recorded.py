"""Predicting on recordings in several files, and with the crop that a model was trained with."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from command import refused, sets, spirit
from footage import picture, write
from PIL import Image
from spirit.errors import InputError
from spirit.inference import Predictor, Stream
from spirit.inference.cropping import Cropper
from spirit.loader import open_frames
from spirit.models.card import read_card
from spirit.storage.cache.notes import fingerprint

LOSSLESS = ("libx264", {"qp": "0", "g": "4"})


def recorded(path, frames, fps=2):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write(Path(path), codec=LOSSLESS, frames=frames, fps=fps, pixels="yuv444p")


def scenes(count):
    return [np.roll(picture(37 * k) | 32, 40 * k, axis=0) for k in range(count)]


def test_a_list_a_folder_and_videos_csv_give_the_scores_of_the_uncut_video(triplet_run):
    frames, predictor = scenes(12), Predictor(triplet_run)
    expected = predictor.predict(recorded("whole.mp4", frames)).values
    parts = [recorded("in/op/9.mp4", frames[:5]), recorded("in/op/10.mp4", frames[5:])]
    for given in (parts, "in/op"):
        assert np.array_equal(predictor.predict(given, join=True).values, expected)

    def predicted(*arguments):
        Path("out.json").unlink(missing_ok=True)
        spirit("predict", triplet_run, *arguments, "--out", "out.json")
        return Path("out.json").read_text()

    uncut = predicted("whole.mp4").replace("whole", "op")
    assert predicted("in", "--join") == predicted("in/op", "--join") == uncut
    assert predicted("in") != uncut
    shutil.copytree("in/op", "in/other")
    assert "--join" in refused("predict", triplet_run, "in", "--out", "out.json")
    shutil.rmtree("in/other")
    Path("in/videos.csv").write_text("video,files\nop,9.mp4|10.mp4\n")
    assert predicted("in") == predicted(Path("in/op").rename("in/videos")) == uncut


@pytest.fixture(scope="module")
def cropping_run(triplets, tmp_path_factory):
    short = sets("data.crop=auto", "data.train=[C1V1]", "data.val=[]", "data.test=[C1V3]")
    spirit(*triplets, *short, "--out", run := tmp_path_factory.mktemp("run"))
    return run


def test_predict_and_stream_crop_as_the_model_was_trained_to(cropping_run):
    assert read_card(cropping_run / "weights.safetensors").crop == "auto"
    frames, predictor = scenes(8), Predictor(cropping_run)
    bordered = [np.pad(frame, ((16, 8), (96, 64), (0, 0))) for frame in frames]
    expected = predictor.predict(recorded("plain.mp4", frames)).values
    assert predictor.predict(recorded("wide.mp4", bordered)).values == pytest.approx(expected)
    spirit("data", "pack", "wide.mp4", "--out", "s", "--size", 32, 32, *sets("data.crop=auto"))
    assert predictor.predict("s").values == pytest.approx(expected)
    stream = Stream(cropping_run)
    live = [stream.push(frame, k) for k, frame in enumerate(bordered)]
    stream.reset()
    assert np.array_equal(live, [stream.push(frame, k) for k, frame in enumerate(frames)])
    assert json.loads(spirit("eval", cropping_run, "--json", "--out", "again").stdout)


def test_a_box_is_cut_out_of_live_frames_as_the_loader_cuts_it():

    box, frames = (3, 10, 100, 151), [picture(1), picture(2, 300, 170)]
    cropper = Cropper(box, 1)
    for k, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{k}.png")
        cut = Image.fromarray(cropper.apply(frame, k)).resize((151, 100), Image.BILINEAR)
        loaded = open_frames(".", size=None, crop=box).read([k])[0]
        assert np.abs(loaded - np.asarray(cut, int)).max() <= 1
    with pytest.raises(InputError, match="push whole frames"):
        Cropper(box, 1).apply(picture(1, 96, 64), 0)


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts through /proc")
@pytest.mark.slow
def test_an_ensemble_with_an_overlay_reads_the_video_once(triplet_run):
    rng = np.random.default_rng(0)
    noisy = [frame ^ rng.integers(0, 32, frame.shape, np.uint8) for frame in scenes(24)]
    path = recorded("a.mp4", noisy, fps=10)
    command = ("predict", triplet_run, path, "--ensemble", triplet_run, "--overlay", "shown")
    spirit(*command, "--out", "with.json", "--show-out-of-body")
    spirit("predict", triplet_run, path, "--out", "without.json")
    assert Path("with.json").read_text() == Path("without.json").read_text()
    with av.open("shown/a-overlay.mp4") as container:
        shown = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    plain = open_frames(path, 10, shown[0].shape[:2]).read(range(24))
    assert np.abs(plain.astype(int) - shown)[:, 200:440].mean(axis=(1, 2, 3)).max() < 6

    def bytes_read():
        # Its bytes are also hashed once, to find it in the cache.
        fingerprint(path)
        before = int(Path("/proc/self/io").read_text().split()[1])
        spirit(*command, "--out", "with.json", "--show-out-of-body", "--overwrite")
        read = int(Path("/proc/self/io").read_text().split()[1]) - before
        # The new overlay is read back for the checksum in the manifest.
        return read - Path("shown/a-overlay.mp4").stat().st_size

    recorded(path, noisy[::-1], fps=10)
    short, size = bytes_read(), path.stat().st_size
    recorded(path, noisy * 2, fps=10)
    assert bytes_read() - short < 1.1 * (path.stat().st_size - size)
