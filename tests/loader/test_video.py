from fractions import Fraction

import av
import footage
import numpy as np
import pytest
from footage import H264, H264_OPEN, HEVC, MJPEG, MPEG2, MPEG4, VP9, index_of, picture, write
from spirit.loader import ClipLoader, LoaderError, open_frames

ONE_KEYFRAME = ("libx264", {**H264[1], "x264-params": "keyint=999:scenecut=0"})
INTRA_REFRESH = ("libx264", {**H264[1], "x264-params": "keyint=20:intra-refresh=1:bframes=0"})
LAYERED = ("libx265", {**HEVC[1], "x265-params": HEVC[1]["x265-params"] + ":temporal-layers=2"})
STEADY = {
    "pyramid.mp4": {},
    "open_gop.mp4": {"codec": H264_OPEN},
    "open_gop.mkv": {"codec": H264_OPEN},
    "one_keyframe.mp4": {"codec": ONE_KEYFRAME},
    "intra_refresh.mp4": {"codec": INTRA_REFRESH},
    "ntsc.mp4": {"fps": Fraction(30000, 1001)},
    "ntsc_double.mp4": {"fps": Fraction(60000, 1001)},
    "late.ts": {"output_ts_offset": "4321.5"},
    "wraps_round.ts": {"output_ts_offset": "95442"},
    "fragmented.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "no_cues.mkv": {"live": "1"},
    "ten_bit.mp4": {"codec": HEVC, "pixels": "yuv420p10le"},
    "layers.mp4": {"codec": LAYERED},
    "hevc.ts": {"codec": HEVC},
    "rounded.webm": {"codec": VP9, "fps": 30},
    "program.mpg": {"codec": MPEG2, "format": "vob"},
    "mpeg4.avi": {"codec": MPEG4},
    "h264.avi": {},
    "mjpeg.avi": {"codec": MJPEG, "pixels": "yuvj422p", "full_range": True},
    "bt709.mp4": {"matrix": "ITU709"},
    "full_range.mp4": {"full_range": True},
    "one_frame.mp4": {"count": 1},
    "cam1:côté %d.mp4": {},
}


def assert_samples(path, rate, expected):
    frames = open_frames(path, fps=rate, size=(96, 96))
    in_order = frames.read(range(len(frames)))
    assert [index_of(frame) for frame in in_order] == expected
    assert max(map(footage.colour_error, in_order)) <= 6
    for position in np.random.default_rng(0).permutation(len(frames))[:25]:
        assert np.array_equal(frames.read([position])[0], in_order[position])
    streamed = [batch.frames[batch.index[:, -1]] for batch in ClipLoader([frames], batch_size=3)]
    assert np.array_equal(np.concatenate(streamed), in_order)


@pytest.mark.parametrize("name", STEADY)
def test_samples_are_the_frames_on_screen_in_any_order(tmp_path, name):
    options = {"count": 103, "fps": 25, **STEADY[name]}
    path = write(tmp_path / name, **options)
    for rate in (1, 5, 25):
        assert_samples(path, rate, footage.steady_samples(options["count"], options["fps"], rate))


def test_a_video_that_ends_on_a_sample_time_has_no_sample_there(tmp_path):
    assert open_frames(write(tmp_path / "a.mp4", 75)).numbers.tolist() == [0, 1, 2]


def test_a_frame_stays_on_screen_through_a_gap(tmp_path):
    times = np.cumsum([0] + [33] * 20 + [3000] + [70] * 11 + [40] * 10).tolist()
    starts = [Fraction(time, 1000) for time in times]
    expected = footage.expected_samples(starts, starts[-1] + Fraction(1, 25), 5)
    assert_samples(write(tmp_path / "a.mp4", times=times), 5, expected)


def test_frames_hidden_by_an_edit_list_are_not_sampled(tmp_path):
    cut = footage.remux(write(tmp_path / "a.mp4"), tmp_path / "b.mp4", shift=Fraction(-10, 25))
    assert_samples(cut, 5, [10 + k for k in footage.steady_samples(90, 25, 5)])


def test_a_stream_joined_in_mid_gop_starts_at_its_first_whole_frame(tmp_path):
    data = write(tmp_path / "a.ts", codec=H264_OPEN).read_bytes()
    (tmp_path / "b.ts").write_bytes(data[len(data) // 188 // 8 * 188 :])
    assert_samples(tmp_path / "b.ts", 5, [24 + k for k in footage.steady_samples(76, 25, 5)])


def test_the_resolution_may_change(tmp_path):
    flags = {"mpegts_flags": "initial_discontinuity", "output_ts_offset": "1"}
    larger = [picture(k, 288, 192) for k in range(40, 100)]
    parts = [
        write(tmp_path / "a.ts", 40, **flags),
        write(tmp_path / "b.ts", frames=larger, first=40, **flags),
    ]
    (tmp_path / "c.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_samples(tmp_path / "c.ts", 5, footage.steady_samples(100, 25, 5))


def test_audio_that_comes_first_and_lasts_longer_is_ignored(tmp_path):
    with av.open(str(write(tmp_path / "a.mp4"))) as reader, av.open(tmp_path / "b.mp4", "w") as out:
        audio = out.add_stream("aac", rate=8000, layout="mono")
        video = out.add_stream_from_template(reader.streams.video[0])
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 56000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        out.mux([*audio.encode(silence), *audio.encode()])
        for packet in filter(lambda packet: packet.size, reader.demux(video=0)):
            packet.stream = video
            out.mux(packet)
    assert_samples(tmp_path / "b.mp4", 1, [0, 25, 50, 75])


@pytest.mark.parametrize(
    ("stored", "matrix"),
    [
        (lambda frame: np.rot90(frame, 1), (0, 1, -1, 0)),
        (lambda frame: np.rot90(frame, 2), (-1, 0, 0, -1)),
        (lambda frame: np.rot90(frame, 3), (0, -1, 1, 0)),
        (np.fliplr, (-1, 0, 0, 1)),
    ],
)
def test_frames_come_upright(tmp_path, stored, matrix):
    path = write(tmp_path / "a.mp4", frames=[stored(picture(k)) for k in range(60)])
    footage.set_display_matrix(path, *matrix)
    assert_samples(path, 1, [0, 25, 50])
    assert open_frames(path, size=None).size == (128, 192)


@pytest.mark.parametrize(("width", "pixels"), [(854, "yuv420p"), (321, "yuv444p")])
def test_the_last_columns_are_intact(tmp_path, width, pixels):
    path = write(tmp_path / "a.mp4", frames=[picture(0, width, 120)], pixels=pixels)
    for size in (None, (60, 213)):
        corner = open_frames(path, size=size).read([0])[0, -8:, -8:]
        assert np.abs(corner.astype(int) - footage.COLOURS[2]).max() <= 6


def differences_from_pyav(path, size):
    ours = open_frames(path, fps=1, size=size)
    with av.open(str(path)) as container:
        wanted = (f for k, f in enumerate(container.decode(video=0)) if k % 25 == 0)
        theirs = [f.to_ndarray(width=size[1], height=size[0], format="rgb24") for f in wanted]
    return np.abs(ours.read(range(len(ours))).astype(int) - theirs)


def test_frames_are_within_two_levels_of_pyav_on_average(tmp_path):
    assert differences_from_pyav(write(tmp_path / "a.mp4"), (64, 96)).mean() < 2


def test_real_frames_are_within_three_levels_of_pyav_on_average(real_data):
    differences = differences_from_pyav(real_data / "laparoscopy-1080p.mp4", (224, 224))
    assert differences.mean() < 3
    assert np.quantile(differences, 0.999) <= 12


def right_or_refused(clean, damaged):
    """Return which samples raise, having checked that all others equal the clean file's."""
    truth, frames = open_frames(clean, 25, (64, 96)), open_frames(damaged, 25, (64, 96))
    assert len(frames) == len(truth)
    refused = []
    for k, expected in enumerate(truth.read(range(len(truth)))):
        try:
            assert np.array_equal(frames.read([k])[0], expected), k
        except LoaderError as error:
            assert f"{damaged.name}: sample {k} " in str(error)
            refused.append(k)
    with pytest.raises(LoaderError):
        list(ClipLoader([frames]))
    return refused


@pytest.mark.parametrize("kind", ["zeros", "noise"])
@pytest.mark.parametrize(
    "name",
    ["pyramid.mp4", "open_gop.mp4", "ten_bit.mp4", "open_gop.mkv", "late.ts", "mpeg4.avi"],
)
def test_damage_in_mid_file_costs_only_the_frames_that_it_reaches(tmp_path, name, kind):
    clean = write(tmp_path / name, 200, **STEADY[name])
    data = bytearray(clean.read_bytes())
    start, length = len(data) * 2 // 5, len(data) // 25
    noise = np.random.default_rng(0).bytes(length)
    data[start : start + length] = noise if kind == "noise" else bytes(length)
    damaged = tmp_path / f"damaged-{name}"
    damaged.write_bytes(data)
    refused = right_or_refused(clean, damaged)
    assert refused and refused[0] > 60 and refused[-1] < 125


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.mkv", {"output_ts_offset": "7"}),
        ("a.webm", {"codec": VP9}),
        ("a.avi", {"codec": MPEG4}),
    ],
)
def test_a_cut_off_file_says_so_and_keeps_its_length(tmp_path, name, options):
    clean, cut = write(tmp_path / name, **options), tmp_path / f"cut-{name}"
    cut.write_bytes(clean.read_bytes()[: clean.stat().st_size * 2 // 3])
    assert open_frames(cut).video.cut_off and not open_frames(clean).video.cut_off
    assert len(open_frames(cut, "native")) == 100
    refused = right_or_refused(clean, cut)
    assert refused[0] > 50 and refused[-1] == 99


def test_a_matroska_file_that_ends_between_two_clusters_is_cut_off(tmp_path):
    whole = write(tmp_path / "a.mkv", cluster_time_limit="500").read_bytes()
    assert open_frames(whole[: whole.rindex(b"\x1f\x43\xb6\x75")]).video.cut_off
    assert not open_frames(write(tmp_path / "live.mkv", live="1")).video.cut_off


def test_unusable_files_are_refused_by_name(tmp_path):
    data = write(tmp_path / "a.mp4").read_bytes()
    write(tmp_path / "a.ts", 1)
    stream = write(tmp_path / "a.mpg", codec=MPEG2, format="vob").read_bytes()
    with av.open(tmp_path / "sound.mp4", "w") as out:
        audio = out.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        out.mux([*audio.encode(silence), *audio.encode()])
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\na.ts\n#EXT-X-ENDLIST\n"
    for name, content, cause in [
        ("empty.mp4", b"", "is empty"),
        ("unfinished.mp4", data[: data.rindex(b"moov") - 4], "not a readable video"),
        ("hls.mp4", playlist, "not a readable video"),
        ("hls.m3u8", playlist, "not a readable video"),
        ("concat.mp4", b"ffconcat version 1.0\nfile a.mp4\n", "not a readable video"),
        ("twice.mpg", stream * 2, "run backwards"),
        ("sound.mp4", None, "no video stream"),
        ("absent.mp4", None, "No such file"),
    ]:
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(LoaderError, match=f"{name}: .*{cause}"):
            open_frames(tmp_path / name)


def test_a_video_past_the_duration_limit_is_refused(tmp_path):
    path = write(tmp_path / "a.mkv", codec=VP9, times=[0, 40, 101 * 3_600_000])
    with pytest.raises(LoaderError, match="limit of 100 hours"):
        open_frames(path)


def test_a_file_replaced_after_opening_gives_no_frame(tmp_path):
    frames = open_frames(write(tmp_path / "a.mp4"))
    write(tmp_path / "a.mp4", first=500)
    with pytest.raises(LoaderError, match="changed since it was opened"):
        frames.read([1])
