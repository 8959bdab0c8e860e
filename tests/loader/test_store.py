import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import REPOSITORY, refused, spirit
from footage import index_of, picture, write, write_folder
from PIL import Image
from spirit.loader import LoaderError, open_frames

SIZE = (32, 48)


@pytest.fixture
def video(tmp_path):
    return open_frames(write(tmp_path / "a.mp4"), 5, SIZE)


def everything(frames):
    return frames.read(range(len(frames)))


def test_a_store_gives_its_sources_bytes_and_outlives_it(video):
    expected = everything(video)
    video.pack("a.frames")
    video.path.unlink()
    store = open_frames("a.frames")
    assert (store.fps, store.size, store.numbers.tolist()) == (5, SIZE, list(range(20)))
    assert np.array_equal(store.read([19, 0, 7, 7]), expected[[19, 0, 7, 7]])


def test_compressed_frames_are_smaller_and_close(video):
    raw, lossy = video.pack("raw"), video.pack("jpeg", quality=90)
    assert lossy.path.stat().st_size < raw.path.stat().st_size / 2
    assert np.abs(everything(lossy).astype(int) - everything(raw)).mean() < 4


def test_a_changed_source_rate_or_size_is_noticed(video):
    video.pack("a.frames")
    for change in ({"fps": 1}, {"size": (64, 64)}):
        with pytest.raises(LoaderError, match="pack again"):
            open_frames("a.frames", **change)
    write(video.path, first=500)
    with pytest.raises(LoaderError, match="changed"):
        open_frames("a.frames")
    assert index_of(open_frames(video.path, 5, SIZE).pack("a.frames").read([0])[0]) == 500


def test_without_a_path_a_store_is_packed_once_in_the_cache(tmp_path, cache):
    frames = open_frames(folder := write_folder(tmp_path / "f", range(30), "jpg"), size=SIZE)
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(lambda _: frames.pack(), range(3)))
    written = stores[0].path.stat().st_mtime_ns
    assert {store.path for store in stores} == {frames.pack().path}
    assert cache in stores[0].path.parents and stores[0].path.stat().st_mtime_ns == written
    assert np.array_equal(everything(stores[0]), everything(frames))
    assert frames.select([1, 2]).pack().path != frames.select([1, 3], [1, 2]).pack().path
    Image.fromarray(picture(77, 48, 32)).save(folder / "000003.jpg")
    assert index_of(open_frames(folder, size=SIZE).pack().read([3])[0]) == 77


def test_packing_continues_after_what_was_done(tmp_path):
    frames = open_frames(folder := write_folder(tmp_path / "f", range(30)), size=SIZE)
    whole = frames.pack("whole").path.read_bytes()
    (tmp_path / "again.partial").write_bytes(whole[: len(whole) // 2])
    # An early frame is spoilt behind the store's back, so that packing it again would fail.
    early = folder / "000003.png"
    before = early.stat()
    early.write_bytes(bytes(before.st_size))
    os.utime(early, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert frames.pack("again").path.read_bytes() == whole
    assert not (tmp_path / "again.partial").exists()


@pytest.mark.parametrize("place", [9, 14, 30, 5000, -3])
def test_damage_anywhere_is_refused(video, place):
    data = bytearray((path := video.pack("a.frames").path).read_bytes())
    data[place] ^= 0x40
    path.write_bytes(data)
    with pytest.raises(LoaderError, match=r"a\.frames"):
        everything(open_frames(path))


def test_the_command_says_what_it_needs_and_replaces_no_other_file(video, tmp_path):
    result = spirit("data", "pack", video.path, "--out", "a.frames", "--fps", 2)
    assert "Packing 8 frames needs 0.0012 GB" in result.stderr
    assert len(open_frames("a.frames")) == 8
    shutil.copy(video.path, "b.mp4")
    assert "not replaced" in refused("data", "pack", video.path, "--out", "b.mp4")
    assert (tmp_path / "b.mp4").read_bytes() == video.path.read_bytes()


def test_version_2_still_opens():
    store = open_frames(REPOSITORY / "tests/stored/v2/joined.frames", check_source=False)
    assert [index_of(frame) for frame in everything(store)] == [3, 8]
    assert store.crop == (2, 0, 124, 192)


def test_version_1_still_opens():
    store = open_frames(REPOSITORY / "tests/stored/v1/pictures.frames", check_source=False)
    assert [index_of(frame) for frame in everything(store)] == store.numbers.tolist() == [2, 3, 7]


def test_a_store_is_private_from_its_first_byte_if_its_recording_is(tmp_path):
    folder = write_folder(tmp_path / "f", range(3))
    (folder / "000002.png").write_bytes(b"no picture")
    (folder / "000001.png").chmod(0o600)
    with pytest.raises(LoaderError):
        open_frames(folder).pack("store")
    assert (tmp_path / "store.partial").stat().st_mode & 0o777 == 0o600


def test_interrupted_stores_wait_a_day_and_other_files_stay(video, tmp_path):
    whole = video.pack("elsewhere/store").path.read_bytes()
    (tmp_path / "store").write_bytes(whole)
    for name in ("store", "recent", "forgotten", "thesis"):
        (tmp_path / f"{name}.partial").write_bytes(
            b"Chapter one" if name == "thesis" else whole[:999]
        )
    for name in ("forgotten", "thesis"):
        os.utime(f"{name}.partial", (0, 0))
    video.pack("store")
    assert {path.stem for path in tmp_path.glob("*.partial")} == {"recent", "thesis"}
