"""Test videos whose frames say which they are, written and read back with PyAV."""

import math
import struct
from bisect import bisect_right
from fractions import Fraction

import av
import numpy as np
from PIL import Image

BITS = 12
COLOURS = np.array([(200, 50, 60), (30, 160, 90), (70, 90, 210)], np.uint8)
PYRAMID = "keyint=24:scenecut=0:bframes=3:b-adapt=0:b-pyramid=normal:ref=3"
H264 = ("libx264", {"preset": "veryfast", "crf": "16", "x264-params": PYRAMID})
H264_OPEN = ("libx264", {**H264[1], "x264-params": PYRAMID + ":open-gop=1"})
HEVC = (
    "libx265",
    {
        "preset": "ultrafast",
        "crf": "16",
        "x265-params": "keyint=24:scenecut=0:pools=none:frame-threads=1:log-level=error",
    },
)
VP9 = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "16", "b": "0", "g": "24"})
MPEG2 = ("mpeg2video", {"qmax": "3", "bf": "2", "g": "18"})
MPEG4 = ("mpeg4", {"qmax": "3", "bf": "2", "g": "18"})
MJPEG = ("mjpeg", {"qmax": "3"})


def picture(index, width=192, height=128):
    """Bars that spell `index` on top, three colours below, and a moving texture between."""
    frame = np.empty((height, width, 3), np.uint8)
    x, y = np.arange(width), np.arange(height)[:, None]
    frame[:] = (128 + 50 * np.sin(x / 3 + index) * np.cos(y / 4 - index / 2))[..., None]
    frame[: height // 3] = (255 * ((index >> (x * BITS // width)) & 1))[:, None]
    frame[2 * height // 3 :] = COLOURS[x * 3 // width]
    return frame


def index_of(frame):
    height, width, _ = frame.shape
    bars = frame[height // 6, ((np.arange(BITS) + 0.5) * width / BITS).astype(int)].mean(axis=1)
    return int((bars > 128) @ (1 << np.arange(BITS)))


def indices(frames):
    """Return what each of the loader's frames spells."""
    return [index_of(frame) for frame in frames.read(range(len(frames)))]


def colour_error(frame):
    height, width, _ = frame.shape
    seen = frame[5 * height // 6, [width // 6, width // 2, 5 * width // 6]]
    return np.abs(seen.astype(int) - COLOURS).max()


def write(
    path,
    count=100,
    codec=H264,
    *,
    fps=25,
    times=None,
    frames=None,
    pixels="yuv420p",
    matrix="ITU601",
    full_range=False,
    first=0,
    **muxer,
):
    """Write `count` pictures, or `frames`, evenly at `fps` or at `times` in milliseconds."""
    frames = frames or [picture(first + k) for k in range(len(times) if times else count)]
    tick = Fraction(1, 1000) if times else 1 / Fraction(fps)
    kind = muxer.pop("format", None)
    with av.open(f"file:{path}", "w", format=kind, options=muxer) as container:
        stream = container.add_stream(codec[0], rate=Fraction(fps), options=dict(codec[1]))
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.codec_context.time_base = pixels, tick
        stream.codec_context.colorspace = {"ITU601": 6, "ITU709": 1}[matrix]
        stream.codec_context.color_range = 2 if full_range else 1
        stream.codec_context.thread_count = 1
        for k, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24").reformat(
                format=pixels,
                dst_colorspace=matrix,
                dst_color_range="JPEG" if full_range else "MPEG",
                interpolation="BICUBIC",
            )
            frame.pts, frame.time_base = times[k] if times else first + k, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, target, keep=lambda k, packet: True, shift=0):
    """Copy the packets that `keep` accepts, `shift` seconds later."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for k, packet in enumerate(reader.demux(video=0)):
            if packet.size and keep(k, packet):
                ticks = int(shift / packet.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts + ticks,
                    packet.dts + ticks,
                    stream,
                )
                writer.mux(packet)
    return target


def set_display_matrix(path, a, b, c, d):
    data = bytearray(path.read_bytes())
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(data)


def expected_samples(starts, end, rate):
    """The sampling rule, in exact fractions of a second."""
    return [
        bisect_right(starts, Fraction(k) / rate + Fraction(1, 2000)) - 1
        for k in range(math.ceil(end * rate))
    ]


def steady_samples(count, fps, rate):
    return expected_samples([k / Fraction(fps) for k in range(count)], count / Fraction(fps), rate)


def write_folder(folder, numbers, suffix="png", size=(32, 48), first=0):
    """Write pictures that spell their file's number, plus `first`."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(picture(first + number, size[1], size[0])).save(
            folder / f"{number:06}.{suffix}"
        )
    return folder
