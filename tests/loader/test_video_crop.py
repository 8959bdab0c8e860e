import pickle

import av
import footage
import numpy as np
import pytest
from footage import picture, write
from PIL import Image, ImageDraw
from spirit.loader import LoaderError, open_frames

SMOOTH = Image.fromarray(np.random.default_rng(0).integers(40, 220, (5, 7, 3), np.uint8))
SCENE = np.asarray(SMOOTH.resize((192, 128), Image.BICUBIC))


def saved(folder, kind, frames):
    if kind == "mp4":
        return write(folder / "a.mp4", frames=frames)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number}.{kind}", quality=95)
    return folder


def assert_cropped_before_scaling(path, box):
    top, left, height, width = box
    expected = open_frames(path, size=None).read([0])[0, top : top + height, left : left + width]
    assert np.array_equal(open_frames(path, size=None, crop=box).read([0])[0], expected)
    by_pillow = np.asarray(Image.fromarray(expected).resize((24, 16), Image.BILINEAR), int)
    assert np.abs(open_frames(path, size=(16, 24), crop=box).read([0])[0] - by_pillow).mean() < 1.5


@pytest.mark.parametrize("box", [(16, 32, 64, 96), (7, 31, 99, 161), (0, 0, 128, 192)])
@pytest.mark.parametrize("kind", ["mp4", "jpg", "png"])
def test_a_box_is_cut_out_before_scaling(tmp_path, kind, box):
    assert_cropped_before_scaling(saved(tmp_path, kind, [SCENE]), box)


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1)])
def test_a_box_is_in_upright_pixels(tmp_path, matrix):
    footage.set_display_matrix(path := saved(tmp_path, "mp4", [SCENE]), *matrix)
    assert_cropped_before_scaling(path, (8, 20, 64, 96))


def test_a_box_follows_a_change_of_resolution(tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "0.png")
    Image.fromarray(SCENE).resize((384, 256)).save(tmp_path / "1.png")
    small, large = open_frames(tmp_path, size=None, crop=(10, 50, 60, 70)).read([0, 1])
    assert np.abs(small.astype(int) - large).mean() < 1


def in_theatre(k, shape):
    """A picture in (20, 90, 200, 200), beside lettering and an inset, after a white start."""
    screen = Image.new("RGB", (426, 240), "white" if k < 3 else (8, 8, 8))
    mask = Image.new("L", (200, 200))
    getattr(ImageDraw.Draw(mask), shape)((0, 0, 199, 199), 255)
    if k % 20 < 14:
        screen.paste(SMOOTH.resize((200, 200)).rotate(90 * (k % 4)), (90, 20), mask)
    draw = ImageDraw.Draw(screen)
    draw.text((6, 100), f"CO2 12 mmHg\n10:42:{k:02}", "white")
    draw.rectangle((370, 190, 415, 230), "green")
    return np.asarray(screen)


@pytest.mark.parametrize("shape", ["ellipse", "rectangle"])
@pytest.mark.parametrize("kind", ["mp4", "jpg"])
def test_auto_finds_the_picture_once_whatever_the_rate(tmp_path, kind, shape):
    path = saved(tmp_path, kind, [in_theatre(k, shape) for k in range(40)])
    frames = open_frames(path, 5, (64, 64), crop="auto")
    assert np.abs(np.subtract(frames.crop, (20, 90, 200, 200))).max() <= 4
    assert open_frames(path, 1, None, crop="auto").crop == frames.crop
    expected = open_frames(path, 5, (64, 64), crop=frames.crop).read([1, 2])
    for same in (frames, pickle.loads(pickle.dumps(frames)), frames.pack("store")):
        assert same.crop == frames.crop
        assert np.array_equal(same.read([1, 2]), expected)


@pytest.mark.parametrize("frame", [SCENE, np.zeros_like(SCENE)])
def test_auto_keeps_a_frame_without_borders_or_without_light(tmp_path, frame):
    assert open_frames(saved(tmp_path, "mp4", [frame]), crop="auto").crop == (0, 0, 128, 192)


def test_auto_finds_real_laparoscopy_in_a_wider_frame(real_data, tmp_path):
    with av.open(real_data / "laparoscopy-1080p.mp4") as container:
        for k, frame in zip(range(5), container.decode(video=0), strict=False):
            screen = Image.new("RGB", (960, 540))
            screen.paste(frame.to_image(width=640, height=360), (200, 60))
            screen.save(tmp_path / f"{k}.jpg")
    assert (
        np.abs(np.subtract(open_frames(tmp_path, crop="auto").crop, (60, 200, 360, 640))).max() < 5
    )


def test_a_store_is_opened_with_its_own_crop_only(tmp_path):
    path = write(tmp_path / "a.mp4", frames=[picture(0)])
    open_frames(path, crop=(0, 0, 64, 64)).pack("store")
    assert open_frames("store", crop="auto").crop == open_frames("store").crop == (0, 0, 64, 64)
    with pytest.raises(LoaderError, match="pack again"):
        open_frames("store", crop=(0, 0, 64, 66))
    assert open_frames(path).pack("store").crop is None
    with pytest.raises(LoaderError, match="pack again"):
        open_frames("store", crop="auto")


def test_senseless_boxes_are_refused(tmp_path):
    path = saved(tmp_path, "png", [SCENE])
    for box in ("Auto", (1, 2, 3), (0, 0, 0, 5), (-1, 0, 5, 5), (0, 0, 0.5, 0.5), True):
        with pytest.raises(ValueError, match="crop must be"):
            open_frames(path, crop=box)
    for box in ((0, 0, 192, 128), (128, 0, 1, 1), (2**62, 0, 2**62, 1)):
        with pytest.raises(LoaderError, match="128 high and 192 wide"):
            open_frames(path, crop=box)
