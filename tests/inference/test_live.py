import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from command import refused, spirit
from footage import picture, write
from hypothesis import given
from hypothesis import strategies as st
from spirit.inference import InputError, Stream
from spirit.inference.live.feed import Feed
from spirit.inference.live.source import LiveSource
from spirit.inference.live.timing import SampleClock
from spirit.loader import open_frames
from untrained import untrained


@given(st.lists(st.integers(1, 3000), max_size=60), st.integers(1, 8), st.integers(0, 10**9))
def test_each_sample_is_the_last_frame_shown_by_its_time(steps, fps, origin):
    times = [Fraction(int(ms), 1000) for ms in np.cumsum([0, *steps])]
    clock, shown = SampleClock(fps), []
    for place, time in enumerate(times):
        passed, number = clock.advance(float(time) + origin)
        shown += [place - 1] * len(passed) + ([] if number is None else [place])
    limits = [Fraction(k, fps) + Fraction(1, 2000) for k in range(len(shown))]
    assert shown == [max(p for p, time in enumerate(times) if time <= limit) for limit in limits]
    assert Fraction(len(shown), fps) > times[-1]


@pytest.mark.parametrize(("task", "sequence"), [("triplets", None), ("phases", "unigru")])
def test_frames_by_their_times_give_the_scores_of_the_loaders_samples(task, sequence):
    weights = untrained(task, "data.fps=2", sequence=sequence)
    # 29.97 fps, a stall, and a slow stretch.
    times = [round(k * 1001 / 30) for k in range(70)] + [5200, 5300, 6000, 8100, 9000]
    frames = [picture(37 * k, 32, 32) for k in range(len(times))]
    places = open_frames(write("a.mkv", frames=frames, times=times), 2).source_frames
    by_number, by_time = Stream(weights), Stream(weights)
    wanted = [by_number.push(frames[place], number) for number, place in enumerate(places)]
    assert np.ptp(wanted, axis=0).max() > 0.01
    buffer = np.empty_like(frames[0])
    for frame, time in zip(frames, times, strict=True):
        buffer[:] = frame  # as a camera's driver reuses its memory
        scores = by_time.push(buffer, seconds=1.7e9 + time / 1000)
        assert 0 <= time / 1000 - by_time.seconds <= 1
        assert np.allclose(scores, wanted[round(2 * by_time.seconds)], atol=1e-6)
    assert by_time.seconds == 9

    for wrong in ({"seconds": 3.0}, {"seconds": np.nan}, {"number": 99}, {}):
        with pytest.raises(InputError):
            by_time.push(buffer, **wrong)
    by_time.reset()
    assert np.allclose(by_time.push(frames[0], 0), wanted[0])


class Camera:
    """Plays frames into a feed, each at a moment of a made-up clock."""

    def __init__(self, is_recording=False):
        self.now, self.frames = 100.0, queue.Queue()
        self.feed = Feed(1, is_recording, lambda: self.now)
        self.feed.start(self._frames())

    def _frames(self):
        while (seconds := self.frames.get()) is not None:
            yield f"frame {seconds}", seconds
            self.frames.task_done()

    def send(self, *times, in_real_time=True):
        for seconds in times:
            self.now = 100 + seconds if in_real_time else self.now
            self.frames.put(seconds)
            self.frames.join()

    def take(self):
        sample, waiting_since = self.feed.take()
        return sample.frame, round(self.now - waiting_since, 3), self.feed.dropped


def test_a_model_that_falls_behind_gets_the_newest_sample():
    camera = Camera()
    camera.send(0)
    assert camera.take() == ("frame 0", 0, 0)
    camera.send(0.5, 1, 2, 3, 3.4)
    assert camera.take() == ("frame 3", 0.4, 2)
    camera.send(*range(4, 200))
    assert len(camera.feed._waiting) <= 6
    assert camera.take() == ("frame 199", 0, 197)
    camera.frames.put(None)
    assert camera.feed.take() is None


def test_a_recording_waits_for_the_model_to_load_and_is_then_due_in_real_time():
    camera = Camera()
    camera.send(0, 1, 2, 3, 4, in_real_time=False)
    camera.now += 20
    assert [camera.take(), camera.take()] == [("frame 0", 0, 0), ("frame 1", 0, 0)]
    camera.now += 3.5
    assert camera.take() == ("frame 3", 0.5, 1)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.slow
def test_standard_input_gives_a_line_for_each_second_before_it_ends():
    weights = untrained("phases", sequence="tcn")
    video = write("a.ts", 330, fps=Fraction(30000, 1001), matrix="ITU709")
    command = [sys.executable, "-m", "spirit", "live", weights, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        watchdog = threading.Timer(200, process.kill)
        watchdog.start()
        sender = threading.Thread(target=process.stdin.write, args=[Path(video).read_bytes()])
        sender.start()
        first = process.stdout.readline()
        sender.join()
        process.stdin.close()
        predictions = lines(first + process.stdout.read())
        assert b"Latency: median" in process.stderr.read()
        watchdog.cancel()
    assert process.returncode == 0
    # On a busy machine some may be dropped, but none goes missing.
    assert len(predictions) + predictions[-1]["dropped"] == 11
    assert predictions[-1]["time"] == 10
    assert all(p["labels"] == [max(p["scores"], key=p["scores"].get)] for p in predictions)


def test_raw_frames_from_a_named_pipe_get_the_streams_scores():
    weights = untrained("events", "data.clip_len=1", "data.crop=[10,20,100,150]")
    frames = [picture(41 * k) for k in range(60)]
    os.mkfifo("camera")
    content = np.array(frames).tobytes()
    threading.Thread(target=Path("camera").write_bytes, args=[content], daemon=True).start()
    options = ("video_size=192x128", "pixel_format=rgb24", "framerate=12")
    words = [word for option in options for word in ("--input-option", option)]
    result = spirit("live", weights, "camera", "--input-format", "rawvideo", *words)
    stream = Stream(weights)
    assert lines(result.stdout)[-1]["time"] == 4
    for line in lines(result.stdout):
        second = int(line["time"])
        scores = dict(zip(stream.classes, stream.push(frames[12 * second], second), strict=True))
        assert line["scores"] == pytest.approx(scores, abs=1e-5)
        assert set(line["labels"]) == {name for name in scores if scores[name] >= 0.5}


def test_bad_sources_are_explained():
    weights = untrained("phases")
    Path("noise").write_bytes(b"\0not a video" * 100)
    write("a.ts", 30)
    write("hdr.mp4", 5, ("libx264", {"x264-params": "transfer=arib-std-b67"}))
    assert "is HDR" in refused("live", weights, "hdr.mp4")
    assert "no such device" in refused("live", weights, "video9")
    assert "cannot be read" in refused("live", weights, "noise")
    assert "no format" in refused("live", weights, "a.ts", "--input-format", "mpegtz")
    assert "KEY=VALUE" in refused("live", weights, "a.ts", "--input-option", "framerate")
    assert "whole video" in refused("live", untrained("phases", sequence="bigru"), "a.ts")


@pytest.mark.parametrize("is_null", [False, True])
def test_an_empty_packet_costs_no_other_frame(monkeypatch, is_null):
    video = str(write("a.mkv", 30))
    with av.open(video) as container:
        expected = [frame.time for frame in container.decode(video=0)]

    class Glitching:
        """As Video4Linux does for a corrupt buffer, which may or may not keep its memory."""

        def __init__(self, container):
            self.container, self.streams, self.format = (
                container,
                container.streams,
                container.format,
            )

        def demux(self, stream):
            for k, packet in enumerate(self.container.demux(stream)):
                if k in (0, 11):
                    empty = av.Packet() if is_null else av.Packet(b"")
                    empty.pts = packet.pts
                    yield empty
                yield packet

    source = LiveSource(video, None, {})
    with av.open(video) as container:
        monkeypatch.setattr(source, "_open", lambda: nullcontext(Glitching(container)))
        assert [seconds for _, seconds in source.frames()] == expected


def test_a_format_goes_by_any_of_its_names():
    for name in ("matroska", "webm"):
        assert len(list(LiveSource(str(write("a.mkv", 5)), name, {}).frames())) == 5
    for name in ("v4l2", "video4linux2"):
        assert "must be a capture device" in refused(
            "live", untrained("phases"), "/dev/null", "--input-format", name
        )
