"""Videos that are bytes or file objects, and many that are opened lazily."""

import io
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import python
from footage import H264, MPEG2, VP9, index_of, indices, write
from spirit.loader import ClipLoader, LoaderError, open_frames

SIZE = (32, 48)


class Remote(io.RawIOBase):
    """As from an object store: gives short reads, counts them, and may fail."""

    def __init__(self, data):
        self.data, self.given, self.failure = io.BytesIO(data), 0, None

    def seek(self, *where):
        return self.data.seek(*where)

    def tell(self):
        return self.data.tell()

    def read(self, count):
        if self.failure:
            raise self.failure
        self.given += len(piece := self.data.read(min(count, 5000)))
        return piece


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", H264), ("a.webm", VP9), ("a.ts", MPEG2)])
def test_every_form_of_a_video_gives_its_files_frames(name, codec):
    data = Path(write(name, 60, codec)).read_bytes()
    expected = open_frames(name, "native", SIZE).read([59, 0, 30])
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(name)
    with Path(name).open("rb") as file, zipfile.ZipFile("a.zip").open(name) as member:
        for form in (data, memoryview(data), io.BytesIO(data), file, member, Remote(data)):
            assert np.array_equal(open_frames(form, "native", SIZE).read([59, 0, 30]), expected)
    joined = pickle.loads(pickle.dumps(open_frames([data, name], 1, SIZE)))
    assert indices(joined) == [0, 25, 50, 15, 40]


def test_members_of_one_shard_are_read_side_by_side():
    with tarfile.open("shard.tar", "w") as shard:
        for k in range(6):
            shard.add(write(f"{k}.mp4", 30, first=100 * k))
    with tarfile.open("shard.tar") as shard:
        sources = [open_frames(shard.extractfile(one), "native", SIZE, lazy=True) for one in shard]
        for batch in ClipLoader(sources, 1, batch_size=32, shuffle=True, threads=4):
            seen = [index_of(frame) for frame in batch.frames[batch.index[:, 0]]]
            assert seen == (100 * batch.video + batch.frame).tolist()
        if not (child := os.fork()):
            try:
                sources[0].read([0])
            except LoaderError as error:
                os._exit(0 if "open it in each" in str(error) else 1)
            os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    with pytest.raises(LoaderError, match="closed file"):
        sources[0].read([0])


def test_a_file_object_is_read_in_part_and_its_failure_is_told():
    noise = list(np.random.default_rng(0).integers(0, 256, (100, 128, 192, 3), np.uint8))
    remote = Remote(data := Path(write("a.mp4", frames=noise)).read_bytes())
    frames = open_frames(remote, "native")
    frames.read([48])
    assert remote.given < len(data) / 2
    remote.failure = ConnectionError("the line is down")
    with pytest.raises(LoaderError, match="the line is down"):
        frames.read([96])
    remote.failure = None
    assert np.array_equal(frames.read([96]), open_frames(data, "native").read([96]))


def test_python_exits_while_threads_read_a_file_object():
    code = """
import sys, tarfile
from spirit.loader import ClipLoader, open_frames
shard = tarfile.open("shard.tar")
sources = [open_frames(shard.extractfile("a.mp4"), lazy=True) for _ in range(500)]
dropped, kept = (iter(ClipLoader(sources, shuffle=True, per_source=1)) for _ in range(2))
next(dropped), next(kept)
del dropped
print("done")
"""
    with tarfile.open("shard.tar", "w") as shard:
        shard.add(write("a.mp4", 30))
    assert python(code).strip() == "done"


def test_what_is_no_video_is_refused():
    for content in (b"", b"a.mp4", io.BytesIO(bytes(5000))):
        with pytest.raises(LoaderError, match="<bytes>: is not a readable video"):
            open_frames(content)
    with Path(write("a.mp4", 1)).open() as text, pytest.raises(ValueError, match='"rb"'):
        open_frames(text)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, pytest.raises(ValueError, match="able to seek"):
        open_frames(pipe)
    os.close(writing)


def test_videos_of_one_length_get_stores_of_their_own():
    raw = ("rawvideo", {})
    contents = [Path(write(f"{k}.nut", 1, raw, first=k)).read_bytes() for k in (1, 2)]
    assert len(contents[0]) == len(contents[1])
    for path in (None, "store"):
        assert [indices(open_frames(data).pack(path)) for data in contents] == [[1], [2]]
    assert Path("store").stat().st_mode & 0o077 == 0


def test_a_lazy_video_is_not_read_until_a_clip_needs_it():
    Path("bad.mp4").write_bytes(b"no video")
    sources = [open_frames(path, lazy=True) for path in (write("a.mp4"), "bad.mp4")]
    loader = ClipLoader(sources, batch_size=1, per_source=1, labels=[{"kind": 3}, {"kind": 4}])
    batches = iter(pickle.loads(pickle.dumps(loader)))
    assert next(batches).labels["kind"].tolist() == [3]
    with pytest.raises(LoaderError, match=r"bad\.mp4: is not a readable video"):
        next(batches)
    write("a.mp4", 50)
    with pytest.raises(LoaderError, match="changed since it was opened"):
        len(sources[0])


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="counts through /proc")
def test_memory_does_not_grow_with_the_frames_of_short_videos():
    code = """
import sys
from spirit.loader import ClipLoader, open_frames
def used():
    return int(dict(line.split(":") for line in open("/proc/self/status"))["RssAnon"].split()[0])
def opened(count):
    return [open_frames("a.mp4", "native") for _ in range(count)]
sources, before = opened(100), used()
sources += opened(300)
loader = ClipLoader(sources, shuffle=True, per_source=1, labels=[{"kind": 1}] * 400)
print((used() - before) / 300)
"""
    write("a.mp4", frames=[np.zeros((16, 16, 3), np.uint8)] * 2000)
    kilobytes_each = float(python(code))
    # Their numbers alone would take 16, and their indexes 180.
    assert kilobytes_each < 8


class Window:
    """Part of a file, which hands all that it does not know on to that file."""

    def __init__(self, file, start, size):
        self.file, self.start, self.size, self.at = file, start, size, 0

    def __getattr__(self, name):
        return getattr(self.file, name)

    def tell(self):
        return self.at

    def seek(self, offset, whence=0):
        self.at = offset + (0, self.at, self.size)[whence]

    def read(self, count):
        self.file.seek(self.start + self.at)
        piece = self.file.read(min(count, self.size - self.at))
        self.at += len(piece)
        return piece


class Inverted(io.BufferedReader):
    def read(self, count):
        return bytes(255 - byte for byte in super().read(count))


def test_a_file_object_is_read_by_its_own_methods_and_from_where_it_stands():
    first, second = (Path(write(f"{k}.mp4", 1, first=k)).read_bytes() for k in (1, 2))
    Path("shard").write_bytes(first + second)
    Path("secret").write_bytes(bytes(255 - byte for byte in second))
    with Path("shard").open("rb") as file, Inverted(io.FileIO("secret")) as secret:
        assert indices(open_frames(Window(file, len(first), len(second)))) == [2]
        assert indices(open_frames(secret)) == [2]
        for shard in (file, io.BytesIO(first + second), Remote(first + second)):
            shard.seek(0, os.SEEK_END)
            with pytest.raises(ValueError, match=r"seek\(0\)"):
                open_frames(shard)
            shard.seek(len(first))
            assert indices(open_frames(shard)) == indices(open_frames(shard)) == [2]
