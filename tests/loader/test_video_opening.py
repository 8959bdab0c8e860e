"""How much of a file is read, and the index that is kept."""

import os
import pickle
from pathlib import Path

import av
import footage
import numpy as np
import pytest
from footage import index_of, indices, write
from spirit.loader import LoaderError, open_frames

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts through /proc")


def counting(action):
    """Return what `action` returns, and how many bytes the process read for it."""

    def total():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = total()
    return action(), total() - before


@pytest.fixture(scope="module")
def gop(tmp_path_factory):
    rng = np.random.default_rng(0)
    grainy = [footage.picture(k) ^ rng.integers(0, 32, (128, 192, 3), np.uint8) for k in range(24)]
    return write(tmp_path_factory.mktemp("gop") / "a.mp4", frames=grainy)


def repeated(gop, path, **options):
    """Write 150 GOPs, in which frame k spells k % 24."""
    with av.open(gop) as reader, av.open(path, "w", options=options) as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packets = [packet for packet in reader.demux(video=0) if packet.size]
        for k in range(150):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), k * 24 * packet.duration
                copy.stream, copy.time_base = stream, packet.time_base
                copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
                copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
                writer.mux(copy)
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"movflags": "faststart"}, {"movflags": "empty_moov", "frag_duration": "4000000"}],
)
def test_opening_an_mp4_and_reading_a_frame_reads_under_two_percent(gop, tmp_path, options):
    path = repeated(gop, tmp_path / "a.mp4", **options)
    frame, read = counting(lambda: open_frames(path).read([110])[0])
    assert index_of(frame) == 110 * 25 % 24
    assert read < 0.02 * path.stat().st_size


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_other_containers_are_scanned_once(gop, tmp_path, name):
    size = (path := repeated(gop, tmp_path / name)).stat().st_size
    _, read = counting(lambda: open_frames(path))
    assert size <= read < 1.1 * size
    frame, read = counting(lambda: open_frames(path, 5, (64, 64)).read([551])[0])
    assert index_of(frame) == 551 * 5 % 24
    assert read < 0.03 * size
    frames = open_frames(path).select(range(48))
    _, read = counting(lambda: frames.read(range(48), threads=4))
    assert read < 0.4 * size


@pytest.mark.parametrize("codec", [footage.H264_OPEN, footage.HEVC, footage.VP9, footage.MPEG4])
def test_an_mp4_of_any_codec_is_opened_from_its_own_index(tmp_path, monkeypatch, codec):
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "cache"))
    assert indices(open_frames(write(tmp_path / "a.mp4", 60, codec))) == [0, 25, 50]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("false_keys", [range(60), [0, 24, 30, 41, 48]])
def test_frames_that_an_mp4_wrongly_lists_as_keyframes_are_not_started_from(tmp_path, false_keys):
    def mark(k, packet):
        packet.is_keyframe = k in false_keys
        return True

    path = footage.remux(write(tmp_path / "a.mp4", 60), tmp_path / "b.mp4", mark)
    frames = open_frames(path, 25, (32, 48))
    assert [index_of(frames.read([k])[0]) for k in range(0, 60, 4)] == list(range(0, 60, 4))


def test_the_last_frame_of_a_variable_rate_mp4_lasts_as_long_as_ffmpeg_says(tmp_path):
    times = np.cumsum([0] + [33] * 9 + [50] * 30 + [21] * 5).tolist()
    path = write(tmp_path / "a.mp4", times=times)
    listed = len(open_frames(path, 1000))
    # Without true keyframes in its index, the file is read through instead.
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"stss")] + b"free" + data[data.rindex(b"stss") + 4 :])
    assert listed == len(open_frames(path, 1000)) > times[-1] + 1


def test_unpickling_reads_nothing_even_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "file" / "cache"))
    pickled = pickle.dumps(
        open_frames([write(tmp_path / "a.ts", 25), write(tmp_path / "b.mp4", 9)])
    )
    frames, read = counting(lambda: pickle.loads(pickled))
    assert read < 1000
    assert indices(frames) == [0, 0]


def test_a_stale_or_damaged_index_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path))
    raw = ("rawvideo", {})
    before = (path := write(tmp_path / "a.avi", 2, raw)).stat()
    assert indices(open_frames(path, 25)) == [0, 1]
    write(path, codec=raw, frames=[footage.picture(7), footage.picture(8)])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert indices(open_frames(path, 25)) == [7, 8]
    (index,) = (tmp_path / "indexes").iterdir()
    whole = index.read_bytes()
    for spoilt in (b"", whole[:-9], whole[:40] + bytes([whole[40] ^ 1]) + whole[41:]):
        index.write_bytes(spoilt)
        assert indices(open_frames(path, 25)) == [7, 8]
        assert index.read_bytes() == whole


def test_several_threads_on_one_gop_give_the_same_bytes_and_notice_damage(tmp_path):
    one_gop = ("libx264", {"preset": "veryfast", "x264-params": "keyint=999:scenecut=0"})
    path = write(tmp_path / "a.mp4", 40, one_gop)
    truth = open_frames(path, 25, (32, 48)).read(range(40), threads=1)
    assert np.array_equal(open_frames(path, 25, (32, 48)).read(range(40), threads=4), truth)
    clean, rng, refusals = path.read_bytes(), np.random.default_rng(0), 0
    with av.open(path) as container:
        packets = [(p.pos, p.size) for p in container.demux(video=0) if p.size > 100]

    def outcome(threads):
        try:
            return open_frames(path, 25, (32, 48)).read([39], threads=threads).tobytes()
        except LoaderError:
            return None

    for offset, size in packets[1:16]:
        at = offset + size // 2
        path.write_bytes(clean[:at] + rng.bytes(12) + clean[at + 12 :])
        assert outcome(4) == outcome(1)
        refusals += outcome(1) is None
    assert refusals > 2
