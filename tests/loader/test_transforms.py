import colorsys
import hashlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import optimize, stats
from spirit.loader import Augment, ClipLoader, open_frames

HEIGHT, WIDTH = 40, 64
NOISE = np.random.default_rng(0).integers(40, 200, (4, 6, 3), np.uint8)
IMAGE = Image.fromarray(NOISE).resize((WIDTH, HEIGHT), Image.BICUBIC)


def augmented(folder, clips, image=IMAGE, **options):
    """Return [clips, 2, H, W, 3]: clips of two copies of `image`."""
    for number in range(2):
        image.save(folder / f"{number}.png")
    sources = [open_frames(folder, size=None)] * clips
    augment = Augment(**{"count": 0, **options})
    (batch,) = ClipLoader(sources, 2, batch_size=clips, augment=augment, ends=[[1]] * clips)
    return batch.frames[batch.index].astype(int)


def matches(clips, image):
    return np.abs(clips - np.asarray(image)).max(axis=(1, 2, 3, 4)) <= 1


@pytest.mark.parametrize(
    ("name", "by_pillow"),
    [("vertical_flip", ImageOps.flip), ("autocontrast", ImageOps.autocontrast)],
)
def test_a_transform_equals_pillows_and_comes_with_its_chance(tmp_path, name, by_pillow):
    clips = augmented(tmp_path, 400, **{name: 0.4})
    changed = matches(clips, by_pillow(IMAGE))
    assert (changed != matches(clips, IMAGE)).all()
    assert changed.mean() == pytest.approx(0.4, abs=0.07)


def test_transforms_are_independent_unless_one_of_them_is_asked_for(tmp_path):
    outcomes = [IMAGE, ImageOps.mirror(IMAGE), ImageOps.flip(IMAGE), IMAGE.rotate(180)]
    for one_of, expected in ((False, [0.35, 0.35, 0.15, 0.15]), (True, [0.2, 0.5, 0.3, 0])):
        clips = augmented(tmp_path, 500, flip=0.5, vertical_flip=0.3, one_of=one_of)
        shares = [matches(clips, outcome).mean() for outcome in outcomes]
        assert shares == pytest.approx(expected, abs=0.06)
    assert shares[3] == 0


def test_rotation_equals_pillows_on_an_enlarged_canvas(tmp_path):
    def by_pillow(degrees):
        turned = IMAGE.rotate(degrees, expand=True)
        return np.asarray(turned.resize(IMAGE.size, Image.BILINEAR), int)

    coarse = {degrees: by_pillow(degrees) for degrees in range(-90, 91)}
    angles = []
    for first, second in augmented(tmp_path, 10, rotate=1):
        assert (first == second).all()
        angles.append(min(coarse, key=lambda degrees: np.abs(coarse[degrees] - first).sum()))
        fine = angles[-1] + np.linspace(-2, 2, 201)
        assert min(np.abs(by_pillow(degrees) - first).mean() for degrees in fine) < 0.2
    assert min(angles) < -30 and max(angles) > 30


def test_shift_scale_rotate_equals_pillows_on_a_mirrored_picture(tmp_path):
    padded = Image.fromarray(np.pad(np.asarray(IMAGE), ((64, 64), (64, 64), (0, 0)), "reflect"))

    def by_pillow(shift_x, shift_y, scale, degrees):
        angle, centre = np.radians(degrees), np.array([WIDTH, HEIGHT]) / 2
        back = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / scale
        offset = centre + 64 - back @ (centre + np.array([shift_x * WIDTH, shift_y * HEIGHT]))
        matrix = np.column_stack([back, offset]).ravel().tolist()
        return np.asarray(padded.transform(IMAGE.size, Image.AFFINE, matrix, Image.BILINEAR), float)

    found = []
    for first, second in augmented(tmp_path, 6, shift_scale_rotate=1):
        assert (first == second).all()

        def error(amounts, seen=first):
            return np.abs(by_pillow(*amounts) - seen).mean()

        start = np.array(min(([0, 0, 1, degrees] for degrees in range(-45, 46, 5)), key=error))
        simplex = np.vstack([start, start + np.diag([0.04, 0.04, 0.05, 4])])
        fit = optimize.minimize(
            error, start, method="Nelder-Mead", options={"initial_simplex": simplex}
        )
        assert fit.fun < 0.8  # Pillow rounds down.
        found.append(fit.x - [0, 0, 1, 0])
    reached = np.abs(found).max(axis=0) / [0.0625, 0.0625, 0.1, 45]
    assert ((reached > 0.4) & (reached < 1.05)).all()


def test_hsv_shifts_equal_colorsys(tmp_path):
    def as_hsv(pixels):
        return np.array([colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3) / 255])

    before, found = as_hsv(np.asarray(IMAGE)), []
    coloured = before[:, 1] > 0
    for clip in augmented(tmp_path, 8, hsv=1, hsv_limits=(20, 30, 10)):
        shift = np.median((as_hsv(clip[0]) - before + 0.5) % 1 - 0.5, axis=0)
        shifted = np.column_stack([(before + shift)[:, 0] % 1, (before + shift)[:, 1:].clip(0, 1)])
        expected = 255 * np.array([colorsys.hsv_to_rgb(*pixel) for pixel in shifted])
        assert np.abs(clip.reshape(2, -1, 3) - expected)[:, coloured].max() < 2
        found.append(shift)
    reached = np.abs(found).max(axis=0) * [180 / 20, 255 / 30, 255 / 10]
    assert ((reached > 0.5) & (reached < 1.05)).all()


def test_noise_is_gaussian_and_new_in_each_frame(tmp_path):
    noise = augmented(tmp_path, 30, noise=1) - np.asarray(IMAGE)
    variances = noise.var(axis=(1, 2, 3, 4))
    assert 9.5 < variances.min() < 18 and 42 < variances.max() < 52
    for first, second in noise.reshape(30, 2, -1):
        assert abs(first.mean()) < 0.3
        assert abs(stats.kurtosis(first)) < 0.25
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
        assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.05


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 2)])
def test_the_smallest_frames_take_every_transform(tmp_path, size):
    options = {"rotate": 1, "shift_scale_rotate": 1, "hsv": 1, "noise": 1, "autocontrast": 1}
    assert augmented(tmp_path, 50, IMAGE.resize(size), **options).shape[2:4] == size[::-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rotate": 90}, "needs a probability"),
        ({"noise": float("nan")}, "needs a probability"),
        ({"flip": 0.6, "hsv": 0.6, "one_of": True}, "add up to over 1"),
        ({"shift_scale_rotate_limits": (0, 1, 0)}, "scale's limit"),
        ({"noise_variance": (50, 10)}, "lowest variance"),
    ],
)
def test_senseless_settings_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        augmented(tmp_path, 1, **options)


def test_randaugment_gives_the_bytes_that_release_0_1_gave(tmp_path):
    ramp = (np.arange(HEIGHT * WIDTH * 3) ** 2 // 97 % 251).astype(np.uint8)
    image = Image.fromarray(ramp.reshape(HEIGHT, WIDTH, 3))
    clips = augmented(tmp_path, 200, image, count=2, flip=0.5).astype(np.uint8)
    assert hashlib.sha256(clips.tobytes()).hexdigest()[:16] == "72bdae93ffa66320"
