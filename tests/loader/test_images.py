import struct
import zlib

import numpy as np
import pytest
from footage import index_of, indices, picture, write_folder
from PIL import Image
from spirit.loader import LoaderError, open_frames

PHOTO = Image.fromarray(picture(5, 214, 120))
KINDS = {
    "rgb.png": (PHOTO, {}),
    "grey.png": (PHOTO.convert("L"), {}),
    "grey_alpha.png": (PHOTO.convert("LA"), {}),
    "bits.png": (PHOTO.convert("1"), {}),
    "palette.png": (PHOTO.convert("P"), {}),
    "clear_palette.png": (PHOTO.convert("P"), {"transparency": 0}),
    "rgba.png": (Image.merge("RGBA", (*PHOTO.split(), PHOTO.convert("L"))), {}),
    "baseline.jpg": (PHOTO, {}),
    "grey.jpg": (PHOTO.convert("L"), {}),
    "progressive.jpg": (PHOTO, {"progressive": True}),
    "full_chroma.jpeg": (PHOTO, {"subsampling": 0}),
    "rgb.bmp": (PHOTO, {}),
    "grey.bmp": (PHOTO.convert("L"), {}),
    "palette.bmp": (PHOTO.convert("P"), {}),
    "rgba.bmp": (PHOTO.convert("RGBA"), {}),
    "raw.tif": (PHOTO, {}),
    "grey.tif": (PHOTO.convert("L"), {"compression": "packbits"}),
    "lzw.tiff": (PHOTO, {"compression": "tiff_lzw"}),
    "deflate.TIF": (PHOTO.convert("RGBA"), {"compression": "tiff_adobe_deflate"}),
}


def by_pillow(path, size):
    return np.asarray(Image.open(path).convert("RGB").resize(size[::-1], Image.BILINEAR), int)


@pytest.mark.parametrize("size", [(120, 214), (64, 112), (224, 224)])
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_image_is_within_two_levels_of_pillow(tmp_path, name, size):
    image, options = KINDS[name]
    image.save(path := tmp_path / f"7.{name.split('.')[1]}", **options)
    frame = open_frames(tmp_path, size=size).read([0])[0]
    assert np.abs(frame - by_pillow(path, size)).max() <= 2


def test_real_frames_scaled_in_the_dct_are_within_a_level_of_pillow_on_average(real_data, tmp_path):
    real = Image.open(min((real_data / "cholect50-sample/videos/VID70").glob("??????.jpg")))
    real.resize((854, 480), Image.LANCZOS).save(path := tmp_path / "0.jpg", quality=90)
    differences = np.abs(open_frames(tmp_path).read([0])[0] - by_pillow(path, (224, 224)))
    assert differences.mean() < 1
    assert np.quantile(differences, 0.999) <= 12


@pytest.mark.parametrize("name", ["0.png", "0.tif"])
def test_sixteen_bits_keep_their_high_byte(tmp_path, name):
    levels = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64) * 16
    Image.fromarray(levels).save(tmp_path / name)
    assert np.array_equal(open_frames(tmp_path, size=None).read([0])[0, ..., 1], levels >> 8)


def test_a_folder_may_mix_sizes_and_formats_and_hold_strays(tmp_path):
    write_folder(tmp_path, [3, 10], size=(96, 128))
    write_folder(tmp_path, [9, 200], "jpg", size=(240, 426))
    for stray in (".DS_Store", "._000001.png", "000003 (1).png", "notes.txt"):
        (tmp_path / stray).write_bytes(b"no picture")
    frames = open_frames(tmp_path, size=(64, 96))
    assert frames.numbers.tolist() == [3, 9, 10, 200]
    assert frames.ignored == 4
    assert [index_of(frame) for frame in frames.read([3, 0, 0, 1, 2])] == [200, 3, 3, 9, 10]


def named(pattern, numbers):
    return [pattern.format(number) for number in numbers]


@pytest.mark.parametrize(
    ("pattern", "strays"),
    [
        (
            "frame ({}).jpg",
            ["frame (9) - Copy.jpg", "frame (9) (1).jpg", "thumb1.jpg", "frame.jpg"],
        ),
        ("frame_{}_endo.png", named("frame_{}_endo_color_mask.png", range(20))),
        (
            "frame_{}_endo.png",
            [*named("frame_{}_endo_x.png", range(8, 13)), "frame_9_endo (1).png"],
        ),
        ("frame_{}_endo.png", named("mask_{}.png", range(8, 13))),
        ("case7_{:04}_cam2.bmp", ["case7_0009_cam2 copy.bmp"]),
        ("{:06}.png", named("{:06} (1).png", range(8, 13)) + named("000009 ({}).png", range(2, 9))),
        ("{}.jpg", named("{}.tif", range(8, 13)) + named("{}_mask.png", range(40))),
        ("img{}.tif", named("img{}_gt.png", range(8, 13))),
        ("seg2_{}.jpg", ["thumb1.jpg"]),
    ],
)
def test_the_frames_are_found_among_their_masks_and_copies(tmp_path, pattern, strays):
    for number in range(8, 13):
        Image.fromarray(picture(number, 48, 32)).save(tmp_path / pattern.format(number))
    for stray in strays:
        (tmp_path / stray).write_bytes(b"no picture")
    frames = open_frames(tmp_path, size=None)
    assert indices(frames) == frames.numbers.tolist() == [8, 9, 10, 11, 12]
    assert frames.ignored == len(strays)


@pytest.mark.parametrize(
    "patterns",
    [("a{}.png", "b{}.png"), ("{}_left.png", "{}_right.png"), ("v1_{}.png", "v2_{}.png")],
)
def test_two_series_of_frames_are_refused(tmp_path, patterns):
    for name in named(patterns[0], range(5)) + named(patterns[1], range(4)):
        (tmp_path / name).touch()
    with pytest.raises(LoaderError, match="two series"):
        open_frames(tmp_path)


@pytest.mark.parametrize(("name", "mode"), [("0.tif", "CMYK"), ("0.tif", "P"), ("0.bmp", "1")])
def test_a_rare_kind_of_picture_names_the_cure(tmp_path, name, mode):
    PHOTO.convert(mode).save(tmp_path / name)
    with pytest.raises(LoaderError, match=f"{name}.*save it as PNG"):
        open_frames(tmp_path).read([0])


def test_two_files_with_one_number_are_refused(tmp_path):
    write_folder(tmp_path, [3])
    write_folder(tmp_path, [3], "jpg")
    with pytest.raises(LoaderError, match="000003"):
        open_frames(tmp_path)


@pytest.mark.parametrize("kept", [0, 0.1, 0.6, 0.97])
@pytest.mark.parametrize(
    "name", ["rgb.png", "baseline.jpg", "progressive.jpg", "rgb.bmp", "raw.tif"]
)
def test_a_cut_off_image_raises_and_spares_the_others(tmp_path, name, kept):
    write_folder(tmp_path, [1])
    PHOTO.save(path := tmp_path / f"000002.{name[-3:]}", **KINDS[name][1])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    frames = open_frames(tmp_path)
    with pytest.raises(LoaderError, match=path.name):
        frames.read([0, 1])
    assert index_of(frames.read([0])[0]) == 1


def test_absurd_sizes_are_refused(tmp_path):
    path = write_folder(tmp_path, [0]) / "000000.png"
    with pytest.raises(ValueError, match="limits"):
        open_frames(tmp_path, size=(100_000, 100_000))
    data = bytearray(path.read_bytes())
    struct.pack_into(">II", data, 16, 60_000, 60_000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(LoaderError, match="60000x60000"):
        open_frames(tmp_path).read([0])
