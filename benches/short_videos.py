"""Timed jobs on many short videos: one random, randomly cropped clip of each, as for Kinetics.

Each is a whole epoch, in which every video is opened. A peer runs in a DataLoader, whose workers'
start is not timed, and crops and scales in its own fastest way.
"""

import itertools
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jobs import LOOP, SIDE, SOURCE_FPS, decoded_per_second, keyframes, once
from spirit.loader import Augment, ClipLoader, open_frames

COUNT, LENGTH, STRIDE, BATCH, AREA = 16, 16, 3, 4, (0.3, 1.0)
SPAN = (LENGTH - 1) * STRIDE + 1
HEIGHT, WIDTH = 480, 854
# (top, left, height, width)
Box = tuple[int, int, int, int]


def _loader(path: Path, threads: int, decode: bool = True) -> ClipLoader:
    sources = [open_frames(file, "native", lazy=True) for file in sorted(path.iterdir())]
    options = {"per_source": 1, "threads": threads, "decode": decode}
    return ClipLoader(
        sources, LENGTH, STRIDE, BATCH, True, Augment(0, resized_crop=AREA), **options
    )


def crops_ours(path: Path, threads: int) -> float:
    return once(lambda: sum(len(batch.frames[batch.index]) for batch in _loader(path, threads)))


def crops_limit(path: Path, threads: int) -> float:
    """A clip needs its video from the keyframe before its start."""
    keys, starts = keyframes(path / "0.mp4"), np.arange(LOOP - SPAN + 1)
    lead = np.mean(starts - keys[np.searchsorted(keys, starts, "right") - 1])
    speed = decoded_per_second(path / "0.mp4", threads, seconds=LOOP // SOURCE_FPS)
    return speed * SOURCE_FPS / (float(lead) + SPAN)


def _box(rng: random.Random) -> Box:
    """As torchvision draws it, but with even edges, which cost a decoder least."""
    while True:
        area, ratio = rng.uniform(*AREA) * HEIGHT * WIDTH, (4 / 3) ** rng.uniform(-1, 1)
        height, width = (int(math.sqrt(area * by)) // 2 * 2 for by in (1 / ratio, ratio))
        if height <= HEIGHT and width <= WIDTH:
            top, left = (2 * rng.randint(0, room // 2) for room in (HEIGHT - height, WIDTH - width))
            return top, left, height, width


def _in_dataloader(read: Callable[[str, list[int], Box], Any], path: Path, workers: int) -> float:
    import torch

    files, rng = sorted(map(str, path.iterdir())), random.Random(0)
    # The same clips as ours, since a clip's cost depends on where it lies.
    starts = np.concatenate([batch.frame for batch in _loader(path, 1, False)]) - (SPAN - 1)
    boxes, started = [_box(rng) for _ in files], torch.multiprocessing.Event()

    class Clips(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return COUNT

        def __getitem__(self, k: int) -> Any:
            started.wait()
            return read(files[k], list(range(starts[k], starts[k] + SPAN, STRIDE)), boxes[k])

    batches = iter(torch.utils.data.DataLoader(Clips(), BATCH, num_workers=workers))
    return once(lambda: started.set() or sum(map(len, itertools.islice(batches, COUNT // BATCH))))


def _cropped(frames: np.ndarray, box: Box) -> Any:
    import torch
    from torchvision.transforms.v2.functional import resized_crop

    return resized_crop(torch.from_numpy(frames).permute(0, 3, 1, 2), *box, [SIDE, SIDE])


def _filters(box: Box) -> list[tuple[str, str]]:
    top, left, height, width = box
    scale = f"{SIDE}:{SIDE}:flags=bilinear"
    return [("crop", f"{width}:{height}:{left}:{top}"), ("scale", scale), ("format", "rgb24")]


def crops_torchcodec(path: Path, threads: int) -> float:
    """Its own `RandomCrop` and `Resize` are no faster."""
    from torchcodec.decoders import VideoDecoder

    def read(file: str, indices: list[int], box: Box) -> Any:
        video = VideoDecoder(file, dimension_order="NHWC", seek_mode="approximate")
        return _cropped(video.get_frames_at(indices).data.numpy(), box)

    return _in_dataloader(read, path, threads)


def crops_decord(path: Path, threads: int) -> float:
    import decord

    def read(file: str, indices: list[int], box: Box) -> Any:
        return _cropped(decord.VideoReader(file, num_threads=1).get_batch(indices).asnumpy(), box)

    return _in_dataloader(read, path, threads)


def crops_video_reader(path: Path, threads: int) -> float:
    from video_reader import PyVideoReader

    def read(file: str, indices: list[int], box: Box) -> Any:
        return _cropped(PyVideoReader(file, threads=1).get_batch(indices), box)

    return _in_dataloader(read, path, threads)


def crops_spdl(path: Path, threads: int) -> float:
    import spdl.io

    def read(file: str, indices: list[int], box: Box) -> Any:
        filters = ",".join(map("=".join, _filters(box)))
        frames = spdl.io.sample_decode_video(
            spdl.io.demux_video(file), indices, filter_desc=filters
        )
        return spdl.io.to_torch(spdl.io.convert_frames(frames))

    return _in_dataloader(read, path, threads)


def crops_pyav(path: Path, threads: int) -> float:
    import av

    def read(file: str, indices: list[int], box: Box) -> Any:
        with av.open(file) as container:
            stream, graph = container.streams.video[0], av.filter.Graph()
            stream.thread_count = graph.threads = 1
            nodes = [graph.add(*step) for step in _filters(box)]
            graph.link_nodes(graph.add_buffer(template=stream), *nodes, graph.add("buffersink"))
            graph.configure()
            wanted = itertools.islice(container.decode(stream), indices[0], indices[-1] + 1, STRIDE)
            return np.stack([graph.vpush(frame) or graph.vpull().to_ndarray() for frame in wanted])

    return _in_dataloader(read, path, threads)
