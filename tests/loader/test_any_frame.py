"""Frames by index and by time, and the cheaper ones that a tolerance allows."""

import pickle
from fractions import Fraction

import av
import footage
import numpy as np
import pytest
from footage import H264, H264_OPEN, HEVC, MPEG2, MPEG4, VP9, index_of, indices, write
from hypothesis import given
from hypothesis import strategies as st
from spirit.loader import LoaderError, open_frames

SIZE = (32, 48)
# In milliseconds: steps of 4 to 400, as a screen recorder writes them.
TIMES = np.cumsum([0, *np.random.default_rng(0).choice([4, 17, 40, 400], 59)]).tolist()
NUMBERED = [footage.picture(k, 48, 32) for k in range(50)]
PLAIN = ("libx264", {"preset": "veryfast", "x264-params": "keyint=11:scenecut=0:bframes=0"})


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    return write(tmp_path_factory.mktemp("uneven") / "a.mkv", times=TIMES)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write(tmp_path_factory.mktemp("plain") / "a.mp4", 90, PLAIN, fps=10)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", H264), ("a.mkv", H264_OPEN), ("b.mp4", HEVC), ("a.webm", VP9)]
)
def test_native_gives_each_frame_of_a_variable_rate_once(name, codec):
    frames = open_frames(write(name, codec=codec, times=TIMES), "native", SIZE)
    assert indices(frames) == frames.source_frames.tolist() == list(range(60))
    with av.open(name) as container:
        assert frames.times == pytest.approx([frame.time for frame in container.decode(video=0)])
    assert indices(pickle.loads(pickle.dumps(frames.select([3, 59])))) == [3, 59]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", H264), ("a.mkv", H264), ("a.ts", MPEG2)])
def test_details_have_the_rate_duration_and_size(name, codec):
    frames = open_frames(write(name, 45, codec, fps=Fraction(30000, 1001)), "native")
    assert frames.fps == frames.video.rate == Fraction(30000, 1001)
    assert frames.video.duration == pytest.approx(45 * 1.001 / 30, abs=0.001)
    assert (frames.video.size, frames.video.pixel_aspect) == ((128, 192), 1)


def test_a_cut_off_file_keeps_the_places_of_its_lost_frames(tmp_path):
    whole = write(tmp_path / "a.mp4", 100, PLAIN, movflags="faststart").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    frames = open_frames("cut.mp4", "native", SIZE)
    assert len(frames) == 100 and index_of(frames.read([30])[0]) == 30
    with pytest.raises(LoaderError, match="frame 90 "):
        frames.read([90])
    with pytest.raises(LoaderError, match=r"cut\.mp4: sample 3 \(at 3\.00 s\)") as caught:
        open_frames("cut.mp4", 1, SIZE)[3]
    assert (caught.value.path.name, caught.value.frame) == ("cut.mp4", 3)


@pytest.mark.parametrize("rate", [Fraction(25), Fraction(30000, 1001)])
@pytest.mark.parametrize("codec", [H264, MPEG4, PLAIN])
@pytest.mark.parametrize("suffix", ["avi", "asf"])
def test_the_last_frame_lasts_as_long_as_the_others_after_a_stream_copy(suffix, codec, rate):
    # As `ffmpeg -c copy` does, this gives an AVI two ticks for each frame.
    with av.open(write("a.mp4", 60, codec, fps=rate)) as reader, av.open(f"a.{suffix}", "w") as out:
        stream = out.add_stream_from_template(reader.streams.video[0])
        stream.time_base = 1 / (2 * rate)
        stream.codec_context.codec_tag = "FMP4" if codec is MPEG4 else "avc1"
        packets = [packet for packet in reader.demux(video=0) if packet.size]
        delay = packets[0].dts
        for packet in packets:
            packet.pts, packet.dts, packet.stream = packet.pts - delay, packet.dts - delay, stream
            out.mux(packet)
    frames = open_frames(f"a.{suffix}", "native", SIZE)
    assert frames.video.duration == pytest.approx(float(60 / rate), abs=0.0015)
    assert frames.video.rate == rate
    assert [index_of(frames.at(float(k / rate))) for k in range(60)] == list(range(60))


@given(st.lists(st.integers(0, TIMES[-1]), max_size=6), st.sampled_from([1, 7, "native"]))
def test_at_gives_the_frame_on_screen_whatever_the_rate(uneven, milliseconds, fps):
    seen = open_frames(uneven, fps, SIZE, tolerance=1).at(np.divide(milliseconds, 1000))
    expected = [sum(start <= time for start in TIMES) - 1 for time in milliseconds]
    assert [index_of(frame) for frame in seen] == expected


def test_at_refuses_times_without_a_frame(plain):
    frames = open_frames(plain, 1, SIZE)
    assert index_of(frames.at(8.99)) == 89
    for time in (-0.01, 9.0, 1e300):
        with pytest.raises(LoaderError, match="lasts 9 s"):
            frames.at([time])
    with pytest.raises(ValueError, match="finite"):
        frames.at([np.nan])


def test_a_store_and_a_folder_give_only_the_times_that_they_hold(plain, uneven, tmp_path):
    every = open_frames(uneven, "native", SIZE).pack("every")
    assert [index_of(f) for f in every.at(np.divide(TIMES, 1000) + 0.002)] == list(range(60))
    seconds = open_frames(plain, 1, SIZE).pack("seconds")
    assert index_of(seconds.at(2.05)) == 20
    with pytest.raises(LoaderError, match="read its video"):
        seconds.at([2.5])
    folder = footage.write_folder(tmp_path / "f", [2, 3, 6])
    assert [index_of(f) for f in open_frames(folder, 2).at([1, 1.9, 3])] == [2, 3, 6]
    for fps, time in ((2, 2.0), ("native", 2.0)):
        with pytest.raises(LoaderError):
            open_frames(folder, fps).at([time])


@given(st.sampled_from([1, 3, "native"]), st.sampled_from([0.05, 0.25, 1, 3]), st.randoms())
def test_a_tolerance_takes_the_frame_nearest_after_a_keyframe(plain, fps, tolerance, random):
    frames = open_frames(plain, fps, SIZE, tolerance=tolerance)
    expected = []
    for k in range(90 if fps == "native" else 9 * fps):
        time = Fraction(k, 10 if fps == "native" else fps)
        allowed = [
            n for n in range(90) if time - Fraction(str(tolerance)) <= Fraction(n, 10) <= time
        ]
        expected.append(min(allowed or [int(time * 10)], key=lambda n: (n % 11, -n)))
    assert frames.source_frames.tolist() == expected
    assert frames.times == pytest.approx(np.divide(expected, 10))
    some = random.choices(range(len(frames)), k=5)
    exact = open_frames(plain, "native", SIZE).read([expected[k] for k in some])
    assert np.array_equal(frames.read(some), exact)


@pytest.mark.parametrize("codec", [H264, H264_OPEN, HEVC])
def test_a_tolerance_is_causal_with_b_frames_and_across_files(codec):
    parts = [write("a.mp4", 60, codec), write("b.mp4", 45, codec, first=60)]
    frames = open_frames(parts, 5, SIZE, tolerance=0.5)
    assert indices(frames) == frames.source_frames.tolist()
    early = np.arange(len(frames)) / 5 - frames.source_frames / 25
    assert early.min() > -1e-9 and 0.2 < early.max() < 0.5001


def test_a_store_records_how_it_was_sampled(plain):
    frames = open_frames(plain, 1, SIZE, tolerance=1, fit="pad")
    store = pickle.loads(pickle.dumps(frames.pack("store")))
    assert (store.tolerance, store.times.tolist()) == (1, frames.times.tolist())
    assert indices(store) == indices(frames)
    assert len(open_frames("store", 1, SIZE, tolerance=1.0, fit="pad")) == 9
    for other in ({"tolerance": 0}, {"fit": "crop"}, {"fps": "native"}, {"size": 48}):
        with pytest.raises(LoaderError, match="pack again"):
            open_frames("store", **other)
    exact = open_frames(plain, 1, SIZE, fit="pad")
    assert exact.pack("store").tolerance == 0
    assert exact.pack().path != frames.pack().path


@pytest.mark.parametrize(
    "slip",
    [
        {"fps": "30"},
        {"tolerance": -1},
        {"tolerance": "1"},
        {"tolerance": np.inf},
        {"fit": "center"},
        {"size": 0.5},
        {"size": 224, "fit": "crop"},
    ],
)
def test_slips_are_refused_by_name(plain, slip):
    with pytest.raises(ValueError, match=list(slip)[-1]):
        open_frames(plain, **slip)


@pytest.mark.parametrize("fps", [Fraction(30), Fraction(30000, 1001), Fraction(24)])
@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mov", {"video_track_timescale": "100"}),
        ("a.mp4", {"video_track_timescale": "600"}),
        ("a.mkv", {"first": 1}),
        ("a.flv", {"first": 1}),
    ],
)
def test_a_nominal_time_gives_its_frame_however_coarse_the_timestamps(name, muxer, fps):
    path = write(name, 50, PLAIN, fps=fps, frames=NUMBERED, **muxer)
    frames, times = open_frames(path, "native", SIZE), np.arange(50) / float(fps)
    # In so few frames, coarse ticks cannot tell 30 from 29.97.
    assert frames.video.rate in (fps, round(fps))
    assert open_frames(path, fps).source_frames[:50].tolist() == list(range(50))
    for source in (frames, frames.pack()):
        for seconds in (times, times.astype(np.float32), frames.times):
            assert [index_of(frame) for frame in source.at(seconds)] == list(range(50))
