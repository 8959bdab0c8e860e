"""What a stream states only once still holds for a decoder that starts at a later keyframe."""

import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from footage import write
from PIL import Image
from spirit.loader import open_frames

TICK = Fraction(1, 25)
LOSSLESS = ("libx264", {"qp": "0", "coder": "0", "preset": "slow", "g": "5"})


def assert_as_decoded_from_the_start(path, levels, statistic=np.mean):
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    frames = open_frames(path, "native", None)
    assert len(frames) == len(expected)
    for k in reversed(range(len(frames))):
        assert statistic(np.abs(frames.read([k])[0].astype(int) - expected[k])) < levels, k


def rewritten(sources, target, edit):
    """Write the packets of several videos one after another, each as `edit(bytes, k)` gives it."""
    packets = []
    with av.open(target, "w") as writer:
        for source in sources:
            with av.open(str(source)) as reader:
                if not packets:
                    stream = writer.add_stream_from_template(reader.streams.video[0])
                packets += [(bytes(p), p.is_keyframe) for p in reader.demux(video=0) if p.size]
        for k, (content, is_keyframe) in enumerate(packets):
            packet = av.Packet(edit(content, k))
            packet.stream, packet.is_keyframe, packet.time_base = stream, is_keyframe, TICK
            packet.pts = packet.dts = k
            writer.mux(packet)
    return target


def from_x264(build, name):
    """No old x264 is at hand, so the number in the first frame's note is rewritten."""
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8))
    frames = [np.asarray(coarse.resize((128, 96), Image.BICUBIC))] * 15
    content = Path(write(name, codec=LOSSLESS, frames=frames, pixels="yuv444p")).read_bytes()
    Path(name).write_bytes(re.sub(rb"x264 - core \d{3}", b"x264 - core %d" % build, content))
    return name


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_the_version_of_an_old_x264_holds_for_its_file_and_for_no_other(suffix):
    for build in (142, 164, 142):
        assert_as_decoded_from_the_start(from_x264(build, f"{build}.{suffix}"), 2, np.max)


def test_each_part_of_a_joined_mp4_has_its_own_x264():
    parts = [from_x264(142, "old.mp4"), from_x264(164, "new.mp4")]
    assert_as_decoded_from_the_start(
        rewritten(parts, "a.mp4", lambda content, _: content), 2, np.max
    )


# The settings of two parts, which also differ in their colour matrix,
# and the headers before a keyframe's picture.
CHANGES = {
    "libx264": (
        [{"x264-params": f"keyint=4:bframes=0:cabac={cabac}"} for cabac in (0, 1)],
        rb"\0\0\0\x01\x67.*?(?=\0\0\x01[\x06\x65])",
    ),
    "libx265": (
        [
            {"x265-params": f"keyint=4:bframes=0:open-gop=0:pools=none:log-level=none:{change}"}
            for change in ("sao=0:signhide=0", "sao=1:signhide=1")
        ],
        rb"\0\0\0\x01\x40\x01.*?(?=\0\0\x01[\x26\x28]\x01)",
    ),
    "mpeg2video": (
        [{"g": "4", "qmax": "3", "seq_disp_ext": "always"}] * 2,
        rb"\0\0\x01\xb3.*?(?=\0\0\x01\xb8)",
    ),
}


@pytest.mark.parametrize("encoder", CHANGES)
def test_parameters_that_change_are_stated_once_and_hold_from_there_on(encoder):
    settings, headers = CHANGES[encoder]
    parts = [
        write(f"{k}.ts", 12, (encoder, settings[k]), first=12 * k, matrix=matrix)
        for k, matrix in enumerate(["ITU601", "ITU709"])
    ]
    removed = []

    def state_once(content, k):
        edited = content if k % 12 == 0 else re.sub(headers, b"", content, flags=re.DOTALL)
        removed.append(edited != content)
        return edited

    assert_as_decoded_from_the_start(rewritten(parts, "a.mkv", state_once), 1.5)
    assert sum(removed) == 4


def test_jpeg_tables_that_only_the_first_frame_has_serve_all():
    def without_tables(content, k):
        at = content.index(b"\xff\xdb")
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4], "big")
        return content[:at] + content[end:] if k else content

    coding = ("mjpeg", {"qmin": "4", "qmax": "4"})
    whole = write("a.avi", 4, coding, pixels="yuvj444p", full_range=True)
    assert_as_decoded_from_the_start(rewritten([whole], "b.avi", without_tables), 1)
