import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import REPOSITORY, refused, spirit
from footage import index_of, picture, write, write_folder
from PIL import Image
from spirit.loader import ClipLoader, LoaderError, open_frames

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


@pytest.mark.parametrize("kind", ["video", "folder"])
def test_other_frames_of_the_same_size_and_date_are_noticed(tmp_path, kind):
    def record(number):
        if kind == "video":
            path = file = write(tmp_path / "a.avi", 1, ("rawvideo", {}), frames=[picture(number)])
        else:
            path = write_folder(tmp_path / "f", [0], "bmp", first=number)
            file = path / "000000.bmp"
        os.utime(file, (0, 0))
        return open_frames(path, size=SIZE)

    first = record(1)
    assert [index_of(first.pack(path)[0]) for path in (None, "store")] == [1, 1]
    second = record(2)
    with pytest.raises(LoaderError, match="changed since it was packed"):
        open_frames("store")
    assert [index_of(second.pack(path)[0]) for path in (None, "store")] == [2, 2]


def test_a_source_that_was_only_touched_keeps_its_store(video):
    packed = video.pack("store").path.stat().st_ino
    os.utime(video.path, (0, 0))
    video.path.chmod(0o644)
    assert open_frames("store").path.stat().st_ino == packed
    assert open_frames(video.path, 5, SIZE).pack("store").path.stat().st_ino == packed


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


def with_first_frame_blanked(store):
    """Rewrite the first record, which lies after the header, with a checksum to match."""
    length = SIZE[0] * SIZE[1] * 3 + 32
    start = store.index(length.to_bytes(4, "little")) + 8
    payload = bytes(length - 32) + store[start + length - 32 : start + length]
    checksum = zlib.crc32(payload, 0xFFFFFFFF).to_bytes(4, "little")
    return store[: start - 4] + checksum + payload + store[start + length :]


def test_packing_continues_after_what_was_done(tmp_path):
    frames = open_frames(write_folder(tmp_path / "f", range(30)), size=SIZE)
    whole = frames.pack("whole").path.read_bytes()
    # What was done is marked, so that doing it again would show.
    (tmp_path / "again.partial").write_bytes(with_first_frame_blanked(whole)[: len(whole) // 2])
    again = everything(frames.pack("again"))
    assert not again[0].any() and np.array_equal(again[1:], everything(frames)[1:])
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


def test_version_4_still_opens():
    store = open_frames(REPOSITORY / "tests/stored/v4/store/padded.frames")
    assert [index_of(frame[8:40]) for frame in store.at([0, 1 / 30, 2 / 30])] == [0, 1, 2]
    assert store.times.tolist() == [0, 0.03, 0.07, 0.1]
    (batch,) = ClipLoader([store])
    assert batch.visible.all(axis=(0, 2)).nonzero()[0].tolist() == list(range(8, 40))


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
