"""Sizes that keep the aspect, random crops, and where the recording's points end up."""

import pickle

import av
import footage
import numpy as np
import pytest
from footage import write
from PIL import Image, ImageOps
from scipy.ndimage import binary_erosion
from spirit.loader import Augment, ClipLoader, open_frames

SMOOTH = Image.fromarray(np.random.default_rng(0).integers(40, 220, (5, 7, 3), np.uint8))
SCENE = np.asarray(SMOOTH.resize((192, 128), Image.BICUBIC))
WARPS = ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"]


def saved(folder, kind, frames):
    if kind in ("mp4", "turned"):
        path = write(folder / "a.mp4", frames=frames)
        if kind == "turned":
            footage.set_display_matrix(path, 0, 1, -1, 0)
        return path
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number}.{kind}", quality=95)
    return folder


def upright(path):
    return Image.fromarray(open_frames(path, size=None).read([0])[0])


@pytest.mark.parametrize("size", [(32, 32), (20, 80), (100, 64)])
@pytest.mark.parametrize("kind", ["mp4", "turned", "jpg", "png"])
def test_fits_equal_pillows(tmp_path, kind, size):
    picture = upright(path := saved(tmp_path, kind, [SCENE]))
    for fit, by_pillow in (("crop", ImageOps.fit), ("pad", ImageOps.pad)):
        expected = np.asarray(by_pillow(picture, size[::-1], Image.BILINEAR), int)
        frame = open_frames(path, size=size, fit=fit).read([0])[0]
        # A margin of an odd width may have its spare pixel on either side.
        moves = [(0, 0), (1, 0), (0, 1)] if fit == "pad" else [(0, 0)]
        assert min(np.abs(np.roll(frame, by, (0, 1)) - expected).mean() for by in moves) < 2
    assert open_frames(path, size=32).size == ((48, 32) if kind == "turned" else (32, 48))


def test_wide_pixels_are_made_square():
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, width=192, height=128)
        stream.codec_context.sample_aspect_ratio = 2
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(SCENE)), *stream.encode()])
    assert open_frames("a.mp4").video.pixel_aspect == 2
    assert open_frames("a.mp4", size=32).size == (32, 96)
    assert open_frames("a.mp4", size=(48, 48), fit="pad").read([0])[0].any((1, 2)).sum() == 16


@pytest.mark.parametrize(
    "augment",
    [
        False,
        Augment(0, flip=1, vertical_flip=0.5),
        Augment(2, 12, WARPS),
        Augment(0, rotate=1),
        Augment(0, shift_scale_rotate=1),
        Augment(1, 9, WARPS, flip=0.5, resized_crop=(0.2, 1)),
    ],
)
@pytest.mark.parametrize("kind", ["mp4", "turned", "jpg"])
def test_the_transform_takes_the_recording_to_the_clip(tmp_path, kind, augment):
    picture = upright(path := saved(tmp_path, kind, [SCENE]))
    sources = [
        open_frames(path, size=(48, 64), **options)
        for options in ({}, {"fit": "crop"}, {"fit": "pad"}, {"crop": (10, 21, 100, 90)})
    ]
    sources += [source.pack(quality=quality) for source in sources[2:] for quality in (None, 98)]
    (batch,) = ClipLoader(sources, 2, augment=augment)
    for frame, transform in zip(batch.frames[batch.index[:, 0]], batch.transform, strict=True):
        back = np.linalg.inv(transform)[:2].ravel().tolist()
        expected = np.asarray(picture.transform((64, 48), Image.AFFINE, back, Image.BILINEAR), int)
        is_inside = binary_erosion(frame.min(axis=2) > 20) & expected.any(axis=2)
        assert is_inside.sum() > 300
        # A shift by one pixel gives 4 or 5, and warps take the nearest pixel.
        assert np.median(np.abs(frame - expected)[is_inside]) <= (3 if augment else 1)


@pytest.mark.parametrize("kind", ["mp4", "png"])
def test_a_resized_crop_has_the_full_pictures_detail(tmp_path, kind):
    stripes = np.zeros((256, 256, 3), np.uint8)
    stripes[:, np.arange(256) % 8 < 4] = 255
    frames = open_frames(saved(tmp_path, kind, [stripes] * 2), "native", (32, 32))
    assert frames.read([0]).std() < 15
    augment = Augment(0, resized_crop=(0.02, 0.04))
    (batch,) = ClipLoader([frames], 2, augment=augment, ends=[[1]])
    assert batch.frames.std() > 80
    assert np.abs(batch.frames[0].astype(int) - batch.frames[1]).max() < 10


def test_resized_crops_have_the_areas_and_ratios_that_were_asked(tmp_path):
    frames = open_frames(saved(tmp_path, "png", [SCENE]), size=(8, 8))
    augment = Augment(0, resized_crop=(0.1, 0.4), resized_crop_ratio=(0.5, 1))
    (batch,) = ClipLoader([frames] * 400, 1, batch_size=400, augment=augment)
    corners = np.linalg.inv(batch.transform) @ [[0, 8], [0, 8], [1, 1]]
    (left, right), (top, bottom) = corners[:, 0].T, corners[:, 1].T
    area, ratio = (right - left) * (bottom - top) / (192 * 128), (right - left) / (bottom - top)
    assert [area.min(), area.max()] == pytest.approx([0.1, 0.4], abs=0.02)
    assert [ratio.min(), ratio.max()] == pytest.approx([0.5, 1], abs=0.04)
    edges = [left.min(), top.min(), right.max(), bottom.max()]
    assert edges == pytest.approx([0, 0, 192, 128], abs=0.01)


def test_each_joined_file_gets_its_own_automatic_crop():
    boxes, parts = [(0, 20, 128, 96), (16, 80, 96, 112)], []
    for k, (top, left, height, width) in enumerate(boxes):
        screen = Image.new("RGB", (192, 128))
        screen.paste(SMOOTH.resize((width, height), Image.BICUBIC), (left, top))
        parts.append(write(f"{k}.mp4", frames=[np.asarray(screen)] * 25))
    joined = open_frames(parts, size=(32, 32), crop="auto")
    expected = np.asarray(SMOOTH.resize((32, 32), Image.BICUBIC), int)
    for frames in (joined, pickle.loads(pickle.dumps(joined)), joined.pack("store")):
        assert np.abs(frames.read([0, 1]) - expected).mean(axis=(1, 2, 3)).max() < 3
        (batch,) = ClipLoader([frames], 1)
        corners = np.linalg.inv(batch.transform)[:, :2, 2]
        assert corners.ravel() == pytest.approx([20, 0, 80, 16], abs=2.1)


def moved_mask(transform, size):
    back = np.linalg.inv(transform)[:2].ravel().tolist()
    everywhere = Image.new("L", SCENE.shape[1::-1], 255)
    return np.asarray(everywhere.transform(size[::-1], Image.AFFINE, back, Image.NEAREST)) > 0


@pytest.mark.parametrize(
    ("fit", "augment"),
    [
        ("stretch", Augment(2, 15, WARPS, 0.5, resized_crop=(0.1, 1))),
        ("stretch", Augment(3, 9, [*WARPS, "Contrast"], resized_crop=(0.3, 1))),
        ("pad", Augment(0, rotate=0.5, shift_scale_rotate=0.7, resized_crop=(0.3, 1))),
        ("crop", Augment(2, 15, WARPS)),
    ],
)
@pytest.mark.parametrize("kind", ["mp4", "turned", "jpg", "store"])
def test_masks_follow_a_crop_that_is_then_warped(tmp_path, kind, fit, augment):
    size, scene = (40, 40), np.rot90(SCENE) if kind == "turned" else SCENE
    path = saved(tmp_path, "png" if kind == "store" else kind, [scene])
    frames = open_frames(path, size=size, fit=fit)
    if kind == "store":
        frames = frames.pack()
    (batch,) = ClipLoader([frames] * 30, 1, batch_size=30, augment=augment)
    for frame, transform, visible in zip(batch.frames, batch.transform, batch.visible, strict=True):
        is_lit = frame.max(axis=2) > 5
        # Scaling up a store's padding blurs its edge.
        assert (visible != is_lit).mean() < (0.06 if (kind, fit) == ("store", "pad") else 0.03)
        # A store does not have what its fit cut off.
        if (kind, fit) != ("store", "crop"):
            assert (moved_mask(transform, size) != visible).mean() < 0.005


@pytest.mark.parametrize("options", [{}, {"crop": (10, 20, 100, 90)}, {"fit": "pad"}])
@pytest.mark.parametrize("augment", [Augment(2, 15, WARPS), Augment(0, shift_scale_rotate=1)])
def test_visible_pixels_show_what_the_transform_says(tmp_path, options, augment):
    frames = open_frames(saved(tmp_path, "png", [SCENE]), size=(96, 96), **options)
    (batch,) = ClipLoader([frames, frames.pack()] * 10, 1, batch_size=20, augment=augment)
    assert 0.3 < batch.visible.mean() < 0.95
    for frame, transform, visible in zip(batch.frames, batch.transform, batch.visible, strict=True):
        back = np.linalg.inv(transform)[:2].ravel().tolist()
        expected = Image.fromarray(SCENE).transform((96, 96), Image.AFFINE, back, Image.BILINEAR)
        assert np.abs(frame - np.asarray(expected, int))[binary_erosion(visible)].max() < 40
        assert not augment.count or not frame[binary_erosion(~visible, iterations=2)].any()


def test_no_warp_brings_back_what_lies_outside_the_crop_that_was_asked_for(tmp_path):
    screen = np.full((128, 192, 3), (255, 0, 0), np.uint8)
    screen[20:100, 40:160] = (0, 0, 255)
    frames = open_frames(saved(tmp_path, "png", [screen]), size=(32, 32), crop=(20, 40, 80, 120))
    augment = Augment(2, 30, WARPS, resized_crop=(0.5, 1))
    (batch,) = ClipLoader([frames] * 30, 1, batch_size=30, augment=augment)
    assert not batch.frames[..., 0].any() and batch.frames[..., 2].any()
