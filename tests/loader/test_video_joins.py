"""One operation in several files."""

import pickle
from fractions import Fraction

import av
import footage
import pytest
from footage import H264, H264_OPEN, HEVC, MPEG2, VP9, indices, picture, write
from spirit.loader import LoaderError, open_frames

SIZE = (48, 96)


def concatenated(path, parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def test_unlike_files_make_one_timeline(tmp_path):
    larger = [picture(k, 288, 192) for k in range(31, 51)]
    parts = [
        write(tmp_path / "a.mp4", frames=[picture(k) for k in range(31)]),
        write(tmp_path / "b.ts", frames=larger, fps=Fraction(30000, 1001), output_ts_offset="70"),
        write(tmp_path / "c.webm", codec=VP9, frames=[picture(k) for k in range(51, 60)], fps=10),
    ]
    lengths = [Fraction(1, 25)] * 31 + [Fraction(1001, 30000)] * 20 + [Fraction(1, 10)] * 9
    starts = [sum(lengths[:k]) for k in range(60)]
    for rate in (1, 7, 50):
        frames = open_frames(parts, rate, SIZE)
        expected = footage.expected_samples(starts, sum(lengths), rate)
        assert indices(frames) == frames.source_frames.tolist() == expected
    assert frames.paths == tuple(parts)
    assert indices(pickle.loads(pickle.dumps(frames))) == expected


@pytest.mark.parametrize(
    ("suffix", "codec", "offsets"),
    [
        ("ts", H264, (0, 0, 0)),
        ("ts", H264, (5000, 20, 900)),
        ("ts", H264, (1, 2.08, 3.16)),
        ("m2ts", H264_OPEN, (1, 400, 1)),
        ("ts", HEVC, (3, 2, 1)),
        ("ts", MPEG2, (0, 0, 50)),
    ],
)
def test_transport_streams_joined_by_cat_equal_their_list(tmp_path, suffix, codec, offsets):
    parts = [
        write(
            tmp_path / f"{k}.{suffix}",
            codec=codec,
            frames=[picture(27 * k + n) for n in range(27)],
            output_ts_offset=str(offset),
        )
        for k, offset in enumerate(offsets)
    ]
    joined = concatenated(tmp_path / f"all.{suffix}", parts)
    for source in (joined, parts):
        frames = open_frames(source, 25, SIZE)
        assert indices(frames) == list(range(81))
        assert indices(frames.select([26, 27, 53, 80])) == [26, 27, 53, 80]


def test_packets_that_are_lost_just_before_a_keyframe_are_not_taken_for_a_join(tmp_path):
    codec = ("libx264", {"x264-params": "keyint=4:scenecut=0:bframes=0"})
    whole = write(tmp_path / "whole.ts", 12, codec)
    with av.open(str(whole)) as file:
        starts = [packet.pos for packet in file.demux(video=0) if packet.size]
    # Frame 7 is lost. The two tables before the keyframe 8 stay, as at the start of a stream.
    data = whole.read_bytes()
    (tmp_path / "lossy.ts").write_bytes(data[: starts[7]] + data[starts[8] - 2 * 188 :])
    frames = open_frames(tmp_path / "lossy.ts", 25, SIZE)
    with pytest.raises(LoaderError):
        frames.read([7])
    assert indices(frames.select([0, 3, 8, 11])) == [0, 3, 8, 11]


def test_a_long_pause_within_one_transport_stream_keeps_its_time(tmp_path):
    times = [40 * k for k in range(24)] + [30_000 + 40 * k for k in range(24)]
    plain = ("libx264", {"x264-params": "keyint=24:scenecut=0:bframes=0"})
    assert indices(open_frames(write(tmp_path / "a.ts", codec=plain, times=times))) == [
        0,
        *[23] * 29,
        24,
    ]


def test_a_file_that_starts_in_mid_gop_moves_no_later_frame(tmp_path):
    plain = ("libx264", {"x264-params": "keyint=20:scenecut=0:bframes=0"})
    whole = write(tmp_path / "whole.ts", 60, plain)
    with av.open(whole) as container:
        cut = [packet.pos for packet in container.demux(video=0)][33]
    parts = [tmp_path / "a.ts", tmp_path / "b.ts"]
    parts[0].write_bytes(whole.read_bytes()[:cut])
    parts[1].write_bytes(whole.read_bytes()[cut:])
    frames = open_frames(parts, 25, SIZE)
    kept = [*range(33), *range(40, 60)]
    assert indices(frames.select(kept)) == kept
    with pytest.raises(LoaderError, match=r"b\.ts: sample 35 "):
        frames.read([35])


def test_a_join_that_goes_on_in_another_track_is_refused(tmp_path):
    parts = [write(tmp_path / "a.ts", 200), write(tmp_path / "b.ts", 10, mpegts_start_pid="900")]
    with pytest.raises(LoaderError, match="list of files"):
        open_frames(concatenated(tmp_path / "all.ts", parts))


def test_a_store_of_several_files_notices_a_change_in_any(tmp_path):
    parts = [write(tmp_path / "a.mp4", 25), write(tmp_path / "b.mp4", 25, first=100)]
    assert indices(open_frames(parts, size=SIZE).pack("store")) == [0, 100]
    write(parts[1], 25, first=200)
    with pytest.raises(LoaderError, match="changed"):
        open_frames("store")
    assert indices(open_frames(parts, size=SIZE).pack("store")) == [0, 200]


def test_only_videos_can_be_joined(tmp_path):
    with pytest.raises(ValueError, match="at least one"):
        open_frames([])
    with pytest.raises(LoaderError, match="f: is no video file"):
        open_frames([write(tmp_path / "a.mp4", 1), footage.write_folder(tmp_path / "f", [0])])
