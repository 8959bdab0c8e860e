import gc
import os
import pickle
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from command import python
from footage import write, write_folder
from spirit.loader import ClipLoader, LoaderError, open_frames

SIZE = (32, 48)
linux = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts through /proc")
USAGE = """
import os, sys, time
from spirit.loader import ClipLoader, open_frames

def usage():
    status = dict(line.split(":") for line in open("/proc/self/status"))
    return int(status["RssAnon"].split()[0]) / 1024, len(os.listdir("/proc/self/fd"))
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    video = write(folder / "a.mp4", 50)
    return (
        video,
        write_folder(folder / "f", range(4)),
        open_frames(video, 2, SIZE).pack(folder / "s").path,
    )


def test_the_loader_imports_numpy_alone():
    loaded = python("import sys, spirit.loader; print(*sys.modules)").split()
    assert not {"torch", "pydantic", "PIL", "av", "click"} & set(loaded)


def test_torch_takes_a_batch_without_a_copy_and_keeps_it(paths):
    loader = ClipLoader([open_frames(paths[0], 25, SIZE)], 1, batch_size=2)
    batches = iter(loader)
    first = next(batches).frames
    tensor, copy = torch.from_numpy(first), first.copy()
    assert tensor.data_ptr() == first.ctypes.data
    del first
    assert sum(1 for _ in batches) == 24
    assert np.array_equal(tensor, copy)


def test_sources_and_loaders_pickle(paths):
    sources = [open_frames(path, 2, SIZE).select([1, 3], [5, 6]) for path in paths]
    loader = ClipLoader(sources, shuffle=True, augment=True, labels=[{"y": [1, 2]}] * 3)
    ((one,), (other,)) = pickle.loads(pickle.dumps(loader)), loader
    assert np.array_equal(one.frames, other.frames)
    assert np.array_equal(one.labels["y"], other.labels["y"])


def test_an_error_carries_its_file_and_frame_also_through_a_pickle(tmp_path):
    folder = write_folder(tmp_path / "a: b", [3, 4])
    (spoilt := folder / "000004.png").write_bytes(b"no picture")
    frames = open_frames(folder)
    for action, expected in (
        (lambda: frames.read([1]), (spoilt, 4)),
        (lambda: frames.read([2]), (folder, None)),
        (lambda: open_frames(folder / "none"), (folder / "none", None)),
    ):
        with pytest.raises(LoaderError) as caught:
            action()
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.path, error.frame) == expected


class Frames(torch.utils.data.Dataset):
    def __init__(self, sources):
        self.sources = sources

    def __len__(self):
        return len(self.sources)

    def __getitem__(self, k):
        return self.sources[k].read([3, 0]), next(iter(ClipLoader([self.sources[k]]))).frames


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_after_use_in_the_parent(paths, method):
    dataset = Frames([open_frames(path, 2, SIZE) for path in paths])
    running = iter(ClipLoader(dataset.sources, batch_size=1))
    next(running)
    workers = torch.utils.data.DataLoader(
        dataset, None, num_workers=1, multiprocessing_context=method, timeout=120
    )
    for theirs, ours in zip(workers, [dataset[k] for k in range(3)], strict=True):
        assert all(map(np.array_equal, theirs, ours))


@linux
def test_memory_and_files_are_flat_over_a_thousand_opens(paths):
    code = """
def cycle(count):
    for k in range(count):
        open_frames(sys.argv[1 + k % 3], 2, (32, 48)).read([0])
    return usage()
(before, files), (after, still) = cycle(100), cycle(1000)
print(after - before, still - files)
"""
    grown, opened = map(float, python(USAGE + code, *paths).split())
    assert grown < 5
    assert opened == 0


@linux
def test_a_thousand_videos_need_few_files_and_an_idle_loader_stops_reading(paths):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
sources = [open_frames(sys.argv[1]) for _ in range(1000)]
batches = iter(ClipLoader(sources, shuffle=True, augment=True, threads=2))
next(batches)
time.sleep(2)
print(usage()[0])
print(sum(len(batch.frame) for batch in ClipLoader(sources, ends=[[0]] * 1000)))
"""
    megabytes, clips = map(float, python(USAGE + code, paths[0]).split())
    assert megabytes < 200
    assert clips == 1000


@linux
def test_a_dropped_iterator_stops_its_threads(paths):
    before = set(Path("/proc/self/task").iterdir())
    batches = iter(ClipLoader([open_frames(paths[0], 25)] * 50, batch_size=1, threads=3))
    next(batches)
    assert set(Path("/proc/self/task").iterdir()) - before
    del batches
    gc.collect()
    python("pass")  # Gives the kernel time to take the joined threads off its list.
    assert not set(Path("/proc/self/task").iterdir()) - before


def test_ctrl_c_ends_a_read_that_leaves_other_threads_running(paths):
    sources = [open_frames(paths[0], 25, (8, 8))] * 20_000
    loader, finished = ClipLoader(sources, 1, batch_size=1_000_000), []
    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            finished.extend(loader)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not finished
