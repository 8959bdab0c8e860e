"""What theatre recorders write: fields, interlacing, HDR and several tracks."""

import av
import footage
import numpy as np
import pytest
from field_coding import write_fields
from footage import H264, HEVC, MPEG2, index_of, indices, picture, write
from spirit.loader import LoaderError, open_frames

SIZE = (48, 96)


@pytest.mark.parametrize("apart", [True, False])
@pytest.mark.parametrize("suffix", ["ts", "mp4", "mkv"])
def test_field_coded_frames_give_their_first_field_in_any_order(tmp_path, suffix, apart):
    path = write_fields(tmp_path / f"a.{suffix}", 3, apart)
    with av.open(path) as container:
        decoded = [index_of(f.to_ndarray(format="rgb24")[::2]) for f in container.decode(video=0)]
    assert decoded == list(range(0, 54, 2))
    frames = open_frames(path, 25, SIZE)
    assert indices(frames) == decoded
    assert [index_of(frames.read([k])[0]) for k in (26, 7, 17, 9, 8)] == [52, 14, 34, 18, 16]
    assert indices(open_frames(path, 5, SIZE)) == decoded[::5]
    assert frames.video.interlaced and frames.video.frames == 27


def test_a_damaged_second_field_spoils_its_frame(tmp_path):
    path = write_fields(tmp_path / "a.ts", 3, apart=True)
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux(video=0)][2 * 12 + 1]
    data = bytearray(path.read_bytes())
    data[offset + 1880 : offset + 3760] = bytes(1880)
    path.write_bytes(data)
    frames = open_frames(path, 25, SIZE)
    assert [index_of(frame) for frame in frames.read([11, 18])] == [22, 36]
    with pytest.raises(LoaderError, match="damaged"):
        frames.read([13])


def write_interlaced(path, codec, top_first, height=126):
    def woven(k):
        frame = picture(2 * k + (not top_first), height=height)
        frame[1::2] = picture(2 * k + top_first, height=height)[1::2]
        return frame

    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=192, height=height, format="rgb24", time_base="1/25"),
        graph.add("setfield", "tff" if top_first else "bff"),
        graph.add("scale", "interl=1"),
        graph.add("format", "yuv420p"),
        graph.add("buffersink"),
    ).configure()
    with av.open(path, "w") as container:
        options = {**codec[1], "flags": "+ildct+ilme"}
        stream = container.add_stream(codec[0], 25, options, height=height, width=192)
        for k in range(30):
            frame = av.VideoFrame.from_ndarray(woven(k), "rgb24")
            frame.pts = k
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("top_first", [True, False])
@pytest.mark.parametrize(("name", "codec", "height"), [("a.mp4", H264, 128), ("a.ts", MPEG2, 126)])
def test_interlaced_frames_give_their_earlier_field(tmp_path, name, codec, height, top_first):
    path = write_interlaced(tmp_path / name, codec, top_first, height)
    for options in ({"size": SIZE}, {"size": None}, {"crop": (4, 0, 120, 192)}):
        frames = open_frames(path, 5, **options)
        assert indices(frames) == list(range(0, 60, 10))
        assert max(map(footage.colour_error, frames.read([0, 5]))) <= 6
    assert frames.video.interlaced


def write_hdr(path, curve, light):
    """Write BT.709 `light`, in which 1 is white, by the equations of BT.2087 and BT.2100."""
    wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * light @ np.transpose(wide)
    if curve == "smpte2084":
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    luma = signal @ [0.2627, 0.6780, 0.0593]
    chroma = [(signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746]
    planes = [64 + 876 * luma, *(512 + 896 * plane for plane in chroma)]
    frame = av.VideoFrame(light.shape[1], light.shape[0], "yuv444p10le")
    for plane, levels in zip(frame.planes, planes, strict=True):
        plane.update(levels.round().astype("<u2"))
    tags = f"colorprim=bt2020:transfer={curve}:colormatrix=bt2020nc"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "x264-params": tags})
        stream.height, stream.width, stream.pix_fmt = frame.height, frame.width, "yuv444p10le"
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_gives_the_ordinary_picture_and_keeps_highlights_apart(tmp_path, curve):
    original = np.random.default_rng(0).integers(40, 225, (16, 64, 3))
    light = (original / 255) ** 2.4
    light[0] = np.linspace(0.75, 1.5, 64)[:, None]
    frames = open_frames(write_hdr(tmp_path / "a.mp4", curve, light), size=None)
    seen = frames.read([0])[0].astype(int)
    assert np.abs(seen - original)[1:].mean() < 1.5
    highlights = seen[0, [0, 21, 63], 1]
    assert highlights[0] == pytest.approx(226, abs=2) and 240 < highlights[1] < highlights[2]
    assert frames.video.hdr


def write_tracks(path, tracks):
    """Copy (video, is the default) pairs into one file."""
    with av.open(path, "w") as writer:
        readers = [av.open(str(source)) for source, _ in tracks]
        streams = [writer.add_stream_from_template(reader.streams.video[0]) for reader in readers]
        for stream, (_, default) in zip(streams, tracks, strict=True):
            stream.disposition = av.stream.Disposition.default.value if default else 0
        for reader, stream in zip(readers, streams, strict=True):
            with reader:
                for packet in filter(lambda packet: packet.size, reader.demux(video=0)):
                    packet.stream = stream
                    writer.mux(packet)
    return path


@pytest.mark.parametrize(
    ("name", "defaults", "expected"),
    [
        ("a.mp4", (False, True), 1),
        ("a.mkv", (False, True), 1),
        ("a.mkv", (True, False), 0),
        ("a.mkv", (True, True), 1),
        ("a.ts", (False, False), 1),
    ],
)
def test_the_default_track_is_read_or_else_the_largest(tmp_path, name, defaults, expected):
    small = write(tmp_path / "small.mp4", frames=[picture(500 + k, 96, 64) for k in range(30)])
    sources = small, write(tmp_path / "main.mp4", 30)
    path = write_tracks(tmp_path / name, list(zip(sources, defaults, strict=True)))
    shown = [500, 525], [0, 25]
    frames = open_frames(path, size=SIZE)
    assert indices(frames) == shown[expected]
    assert frames.video.tracks == 2
    for stream in (0, 1):
        packed = open_frames(path, size=SIZE, stream=stream).pack(tmp_path / "store")
        assert indices(packed) == shown[stream]
    with pytest.raises(LoaderError, match="no video track 2"):
        open_frames(path, stream=2)


def test_hevc_whose_box_says_version_0_is_read(tmp_path):
    data = bytearray((path := write(tmp_path / "a.mp4", 30, HEVC)).read_bytes())
    data[data.rindex(b"hvcC") + 4] = 0
    path.write_bytes(data)
    assert indices(open_frames(path, 5, SIZE)) == list(range(0, 30, 5))


def test_an_ordinary_video_has_no_flag_set(tmp_path):
    frames = open_frames(write(tmp_path / "a.mp4", 30, fps=30), 4)
    video = frames.video
    assert not (video.interlaced or video.hdr or video.cut_off)
    assert frames.source_frames.tolist() == [0, 7, 15, 22]
    assert frames.times == pytest.approx(frames.source_frames / 30)
