"""Reading a frame or two in each call: indexing, and the decoders that wait between calls."""

import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from command import python
from footage import H264, H264_OPEN, HEVC, MPEG2, index_of, picture, write, write_folder
from hypothesis import given
from hypothesis import strategies as st
from spirit.loader import LoaderError, open_frames

SIZE = (32, 48)
ONE_KEYFRAME = ("libx264", {"preset": "veryfast", "x264-params": "keyint=999:scenecut=0"})
linux = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts through /proc")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("single") / "a.mp4", 60)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Large enough for a decoder to keep threads between calls."""
    frames = [picture(k).repeat(4, 0).repeat(4, 1) for k in range(20)]
    return write(tmp_path_factory.mktemp("large") / "a.mp4", codec=ONE_KEYFRAME, frames=frames)


@given(st.integers(-60, 59) | st.slices(70) | st.lists(st.integers(-60, 59), max_size=4))
def test_frames_are_indexed_as_an_array_is(video, index):
    got, expected = open_frames(video, "native", SIZE)[index], np.arange(60)[index]
    assert got.shape == (*expected.shape, *SIZE, 3)
    assert [index_of(frame) for frame in got.reshape(-1, *SIZE, 3)] == expected.ravel().tolist()


def test_every_kind_of_source_can_be_iterated(video, tmp_path):
    samples = open_frames(video, 1, SIZE)
    folder = open_frames(write_folder(tmp_path / "f", [0, 25, 50]), size=SIZE)
    for frames in (samples, samples.pack(), folder):
        assert [index_of(frame) for frame in frames] == [0, 25, 50]
        assert [index_of(frame) for frame in reversed(frames)] == [50, 25, 0]
        assert index_of(frames[np.int32(1)]) == 25


def test_slips_in_the_arguments_name_their_cures(video):
    frames = open_frames(video, 1, SIZE)
    for method in ("read", "select"):
        with pytest.raises(IndexError, match=rf"{method} takes no negative .* frames\[\.\.\.\]"):
            getattr(frames, method)([-1])
    for size in ((224, 224), [224, 224]):
        with pytest.raises(TypeError, match=r"fps, the second argument, .* size=.224, 224.$"):
            open_frames(video, size)


def test_an_index_out_of_range_is_an_index_error_that_names_the_cure(video):
    frames = open_frames(video, 1, SIZE)
    cure = "at fps=1 this video has 3 samples. For all 60 frames, pass fps='native'."
    for action in (lambda: frames[40], lambda: frames.read([0, 40])):
        with pytest.raises(IndexError) as caught:
            action()
        assert str(caught.value) == f"{video}: Index 40 is out of range: {cure}"
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), LoaderError)
    for index in (-4, 2**70):
        with pytest.raises(IndexError, match=f"Index {index} is"):
            frames[index]
    for slip in (1.0, "1", (0, 1), [True, False, True]):
        with pytest.raises((TypeError, ValueError)):
            frames[slip]


@linux
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", ONE_KEYFRAME), ("a.mkv", H264_OPEN), ("b.mp4", HEVC), ("a.avi", MPEG2)],
)
def test_a_loop_reads_its_file_about_once(name, codec, stride):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    frames = open_frames(write(name, 60, codec), "native", SIZE)
    before = bytes_read()
    seen = [index_of(frames.at(k / 25)) for k in range(0, 60, stride)]
    assert seen == list(range(0, 60, stride))
    assert bytes_read() - before < 2 * Path(name).stat().st_size


def test_threads_that_share_a_video_get_their_own_frames(video):
    frames = open_frames(video, "native", SIZE)
    expected = frames.read(range(60))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda k: np.array_equal(frames[k:][0], expected[k]), range(50, 60)))
        assert all(pool.map(lambda _: np.array_equal(list(frames), expected), range(4)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parent_and_child_both_go_on_after_a_fork(large):
    sources = [open_frames(path, "native", SIZE) for path in (large, write("a.ts", 20, H264))]

    def go_on(positions):
        return all(
            index_of(frames.read([k], threads=3)[0]) == k for k in positions for frames in sources
        )

    assert go_on(range(4))
    if not (child := os.fork()):
        signal.alarm(60)
        is_right = False
        try:
            is_right = go_on(range(4, 20))
            sources.clear()
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert go_on(range(4, 20))


@linux
def test_waiting_decoders_are_few_and_go_with_their_videos(large):
    code = """
import os, sys
from spirit.loader import open_frames
def held():
    return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]
before = held()
sources = [open_frames(sys.argv[1 + k % 2], "native", (32, 48)) for k in range(24)]
for frames in sources:
    for k in range(3):
        frames.read([k], threads=2)
during = held()
del sources, frames
print(*(now - then for counts in (during, held()) for now, then in zip(counts, before)))
"""
    files, threads, files_left, threads_left = map(int, python(code, large, write("a.ts")).split())
    assert 0 < files <= 16 and 0 < threads <= 16 * 4
    # The kernel may not have taken the last decoder's threads off its list yet.
    assert files_left == 0 and threads_left <= 4


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_read(large, threads):
    frames, finished = open_frames([large] * 25, "native", (8, 8)), []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            finished.append(frames.read(range(len(frames)), threads=threads))
    finally:
        signal.signal(signal.SIGINT, before)
    assert not finished and frames[3].shape == (8, 8, 3)
