"""Clips, review copies and overlays play everywhere and keep their shape, by PyAV's reading."""

from fractions import Fraction
from pathlib import Path

import av
import pytest
from command import REPOSITORY, spirit
from footage import index_of, picture

RUN = REPOSITORY / "tests/stored/v3/phases"
COMMANDS = {
    "clips": ["clips", "labels.csv", "--out", "o"],
    "label": ["label", "a.mkv", "--classes", "classes.txt", "--out", "o"],
    "review": ["review", RUN, "a.mkv", "--no-labels", "--out", "o"],
    "overlay": ["predict", RUN, "a.mkv", "--out", "p.json", "--overlay", "o"],
}


@pytest.fixture(autouse=True)
def odd_recording():
    """Its sides are odd, its pixels are wide, and its frames share their times in pairs."""
    with av.open("a.mkv", "w") as file:
        stream = file.add_stream("libx264", 5, {"bf": "0", "crf": "10"})
        stream.width, stream.height, stream.pix_fmt = 145, 115, "yuv444p"
        stream.codec_context.sample_aspect_ratio = Fraction(64, 45)
        frames = [av.VideoFrame.from_ndarray(picture(k, 145, 115), "rgb24") for k in range(10)]
        packets = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        for k, packet in enumerate(packets):
            packet.pts = packet.dts = k // 2 * 2
            file.mux(packet)
    Path("labels.csv").write_text("video,start,end,phase\na,0,1,open\n")
    Path("classes.txt").write_text("open\nclose\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_video_is_420_and_has_the_shape_of_its_recording(command):
    spirit(*COMMANDS[command], "--show-out-of-body")
    (path,) = Path("o").rglob("*.mp4")
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        shape = stream.width * (stream.sample_aspect_ratio or 1) / stream.height
        assert stream.codec_context.pix_fmt == "yuv420p"
        assert float(shape) == pytest.approx(145 * 64 / 45 / 115, rel=0.01)
        shown = [index_of(frame.to_ndarray(format="rgb24")) for frame in file.decode(stream)]
    if command == "clips":
        assert shown == list(range(10))
