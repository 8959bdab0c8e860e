"""Timed jobs, named WORK_LOADER. Each takes a path and a thread count, and returns a rate.

Imports are not timed. Every job ends with uint8 RGB at 224x224 in the calling process. A `_limit`
job is the bare codec: it decodes what the work needs, on every core, and keeps nothing.
"""

import functools
import itertools
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

SIDE, CLIP, BATCH, SOURCE_FPS, LOOP, EPOCHS = 224, 8, 16, 25, 250, 5
SECONDS = float(os.environ.get("BENCH_SECONDS", 1))
RANDOM_FRAMES, RECORDER_FPS = 12, 30

# How many frames a video has, and a function that decodes some of them, by their indices.
Reader = tuple[int, Callable[[Sequence[int]], Any]]


def once(read: Callable[[], int], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    return read() / (clock() - started)


def steady(epoch: Callable[[], Iterable[int]], workers: int = 2) -> float:
    """Return clips per second after the first batches, which pay for starting workers."""

    def endless() -> Iterator[int]:
        while True:
            yield from epoch()

    sizes = endless()
    sum(itertools.islice(sizes, workers))
    count, started = 0, time.perf_counter()
    # Whole rounds, since workers deliver their batches together.
    while time.perf_counter() - started < SECONDS:
        count += sum(itertools.islice(sizes, workers))
    return count / (time.perf_counter() - started)


# Each library's way to open a video. The outer function imports, and the inner one opens.


def _ours() -> Callable[[Path, int], Reader]:
    from spirit.loader import open_frames

    def open_video(path: Path, threads: int) -> Reader:
        frames = open_frames(path, "native")
        return len(frames), lambda indices: frames.read(indices, threads=threads)

    return open_video


def _decord() -> Callable[[Path, int], Reader]:
    import decord

    def open_video(path: Path, threads: int) -> Reader:
        video = decord.VideoReader(str(path), width=SIDE, height=SIDE, num_threads=threads)
        return len(video), lambda indices: video.get_batch(indices).asnumpy()

    return open_video


def _torchcodec() -> Callable[[Path, int], Reader]:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    resize = Resize((SIDE, SIDE))

    def open_video(path: Path, threads: int) -> Reader:
        video = VideoDecoder(path, num_ffmpeg_threads=threads, transforms=[resize])
        return len(video), lambda indices: video.get_frames_at(list(indices)).data

    return open_video


def _pyav() -> Callable[[Path, int], Reader]:
    import av

    def open_video(path: Path, threads: int) -> Reader:
        container = av.open(str(path))
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", threads

        def read(indices: Sequence[int]) -> list[np.ndarray]:
            times = {round(index / stream.average_rate / stream.time_base) for index in indices}
            container.seek(min(times), stream=stream)
            wanted = (frame for frame in container.decode(stream) if frame.pts in times)
            return [
                frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24")
                for frame in itertools.islice(wanted, len(times))
            ]

        return stream.frames, read

    return open_video


def _spdl() -> Callable[[Path, int], Reader]:
    import spdl.io

    scale = spdl.io.get_video_filter_desc(
        scale_width=SIDE, scale_height=SIDE, scale_mode=None, scale_algo="bilinear"
    )

    def open_video(path: Path, threads: int) -> Reader:
        packets = spdl.io.demux_video(str(path))
        config = spdl.io.decode_config(decoder_options={"threads": str(threads)})

        def read(indices: Sequence[int]) -> np.ndarray:
            frames = spdl.io.sample_decode_video(
                packets.clone(), list(indices), decode_config=config, filter_desc=scale
            )
            return spdl.io.to_numpy(spdl.io.convert_frames(frames))

        return len(packets), read

    return open_video


def _video_reader() -> Callable[[Path, int], Reader]:
    from video_reader import PyVideoReader

    def open_video(path: Path, threads: int) -> Reader:
        video = PyVideoReader(str(path), threads=threads, target_width=SIDE, target_height=SIDE)
        return len(video), lambda indices: video.get_batch(list(indices))

    return open_video


def _samples(
    library: Callable[[], Callable[[Path, int], Reader]],
    path: Path,
    threads: int,
    fps: int = SOURCE_FPS,
) -> float:
    """A frame a second, opening included."""
    open_video = library()

    def read() -> int:
        count, frames_at = open_video(path, threads)
        return len(frames_at(range(0, count, fps)))

    return once(read)


_seconds = functools.partial(_samples, fps=RECORDER_FPS)


def seconds_ours(path: Path, threads: int) -> float:
    """With a tolerance, which no peer has: theirs are exact."""
    from spirit.loader import open_frames

    def read() -> int:
        frames = open_frames(path, 1, tolerance=1)
        return len(frames.read(frames.numbers, threads=threads))

    return once(read)


def _at_random(count: int) -> list[int]:
    """Frames at places that are spread evenly over the looped footage, each in a random copy."""
    rng = np.random.default_rng(0)
    places = (2 * rng.permutation(RANDOM_FRAMES) + 1) * LOOP // (2 * RANDOM_FRAMES)
    return (rng.integers(count // LOOP, size=RANDOM_FRAMES) * LOOP + places).tolist()


def _random(
    library: Callable[[], Callable[[Path, int], Reader]], path: Path, threads: int
) -> float:
    """Single frames from an open file."""
    count, frames_at = library()(path, threads)
    return once(lambda: sum(len(frames_at([index])) for index in _at_random(count)))


def decoded_per_second(path: Path, threads: int, skip: str = "noref", seconds: int = 20) -> float:
    """Seconds of video that libavcodec gets through, without the frames that nothing refers to."""
    command = ["ffmpeg", "-benchmark", "-threads", "1", "-skip_frame", skip, "-t", str(seconds)]
    command += ["-i", str(path), "-an", "-f", "null", "-"]

    def one_core(_: int) -> float:
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return seconds / float(re.findall(r"rtime=([\d.]+)", log)[0])

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(one_core, range(threads)))


def samples_limit(path: Path, threads: int) -> float:
    return decoded_per_second(path, threads)


def seconds_limit(path: Path, threads: int) -> float:
    """Keyframes alone, which are fewer than the seconds."""
    return decoded_per_second(path, threads, "nokey", 19)


def _key_flags(path: Path) -> list[bool]:
    import av

    with av.open(str(path)) as container:
        return [packet.is_keyframe for packet in container.demux(video=0) if packet.size]


def keyframes(path: Path) -> np.ndarray:
    return np.flatnonzero(_key_flags(path))


def random_limit(path: Path, threads: int) -> float:
    """Each frame needs the video from its keyframe on."""
    keys, count = keyframes(path), len(_key_flags(path))
    needed = [index - keys[keys <= index][-1] + 1 for index in _at_random(count)]
    return decoded_per_second(path, threads) * SOURCE_FPS / float(np.mean(needed))


def clips_ours(path: Path, threads: int) -> float:
    """Each source is listed 50 times, so that a batch's clips are as unrelated as in real data."""
    from spirit.loader import ClipLoader, open_frames

    loader = ClipLoader([open_frames(path)] * 50, CLIP, 1, BATCH, True, True, threads=threads)
    return steady(lambda: (len(batch.frame) for batch in loader))


def short_ours(path: Path, threads: int) -> float:
    """Whole epochs of four batches, each with its start."""
    from spirit.loader import ClipLoader, open_frames

    frames = open_frames(path)
    ends = [frames.numbers[CLIP - 1 :: CLIP][: 4 * BATCH]]
    loader = ClipLoader([frames], CLIP, 1, BATCH, True, True, ends=ends, threads=threads)
    assert len(loader) == 4
    return steady(lambda: [sum(len(batch.frame) for batch in loader)], workers=1)


def training_ours(path: Path, threads: int) -> float:
    """Pack a folder, which also hashes it, and run a few epochs on the store."""
    from spirit.loader import ClipLoader, open_frames

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:

        def train() -> int:
            store = open_frames(path).pack(Path(scratch, "store"), threads=threads)
            loader = ClipLoader([store], CLIP, 1, BATCH, True, True, threads=threads)
            return sum(len(batch.frame) for _ in range(EPOCHS) for batch in loader)

        return once(train)


def cold_ours(path: Path, threads: int) -> float:
    """Read each frame of a store once, in shuffled clips, after dropping it from the page cache."""
    from spirit.loader import ClipLoader, open_frames

    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    frames = open_frames(path)
    ends = [frames.numbers[CLIP - 1 :: CLIP]]
    loader = ClipLoader([frames], CLIP, 1, BATCH, True, True, ends=ends, threads=threads)
    return once(lambda: sum(len(batch.frame) for batch in loader))


def evaluation_ours(path: Path, threads: int) -> float:
    from spirit.loader import ClipLoader, open_frames

    return once(lambda: sum(len(b.frame) for b in ClipLoader([open_frames(path)], threads=threads)))


def pack_ours(path: Path, threads: int) -> float:
    from spirit.loader import open_frames

    (store := path.with_suffix(".timed")).unlink(missing_ok=True)
    return once(lambda: len(open_frames(path).pack(store, threads=threads)))


def _clip(end: int, count: int) -> list[int]:
    return [max(end % count - back, 0) for back in reversed(range(CLIP))]


def _in_dataloader(read: Callable[[list[int]], Any], count: int, batch: int, workers: int) -> float:
    import torch

    class Clips(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 50 * count

        def __getitem__(self, k: int) -> Any:
            return read(_clip(k, count))

    loader = torch.utils.data.DataLoader(Clips(), batch, shuffle=True, num_workers=workers)
    return steady(lambda: map(len, loader), workers)


def _pillow(path: Path) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        image.draft("RGB", (SIDE, SIDE))
        return image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def _augmented(images: Iterable[Any]) -> np.ndarray:
    """RandAugment is faster on Pillow's images than on tensors. A clip's frames share its draw."""
    import torch
    from torchvision.transforms import v2

    augment, draw, frames = v2.RandAugment(2, 9), torch.get_rng_state(), []
    for image in images:
        torch.set_rng_state(draw)
        frames.append(np.asarray(augment(image)))
    return np.stack(frames)


def clips_pillow(path: Path, threads: int) -> float:
    files = sorted(path.iterdir())

    def read(clip: list[int]) -> np.ndarray:
        return _augmented(_pillow(files[k]) for k in clip)

    return _in_dataloader(read, len(files), BATCH, threads)


def clips_spdl(path: Path, threads: int) -> float:
    """SPDL decodes and scales. It has no augmentation, so that is torchvision's."""
    import spdl.io
    from PIL import Image

    files = sorted(map(str, path.iterdir()))
    scale = spdl.io.get_video_filter_desc(
        scale_width=SIDE, scale_height=SIDE, scale_mode=None, scale_algo="bilinear"
    )

    def read(clip: list[int]) -> np.ndarray:
        paths = [files[k] for k in clip]
        frames = spdl.io.load_image_batch(paths, width=None, height=None, filter_desc=scale)
        return _augmented(map(Image.fromarray, spdl.io.to_numpy(frames)))

    return _in_dataloader(read, len(files), BATCH, threads)


def clips_torchcodec_jpeg(path: Path, threads: int) -> float:
    """Its JPEG decoder gives tensors, which torchvision scales and augments a clip at a time."""
    import torch
    from torchcodec.decoders import decode_jpeg
    from torchvision.transforms import v2

    files = sorted(path.iterdir())
    resize, augment = v2.Resize((SIDE, SIDE)), v2.RandAugment(2, 9)

    def read(clip: list[int]) -> Any:
        return augment(torch.stack([resize(decode_jpeg(files[k])) for k in clip]))

    return _in_dataloader(read, len(files), BATCH, threads)


def clips_dali(path: Path, threads: int) -> float:
    """DALI's own RandAugment, which draws for each frame."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.auto_aug import rand_augment

    @pipeline_def(
        batch_size=BATCH * CLIP, num_threads=threads, device_id=None, enable_conditionals=True
    )
    def pipeline() -> Any:
        encoded, _ = fn.readers.file(files=sorted(map(str, path.iterdir())), random_shuffle=True)
        frames = fn.resize(fn.decoders.image(encoded, device="cpu"), size=(SIDE, SIDE))
        return rand_augment.rand_augment(frames, n=2, m=9, shape=(SIDE, SIDE))

    running = pipeline()
    return steady(lambda: [len(running.run()[0].as_array()) // CLIP])


def clips_torchcodec(path: Path, threads: int) -> float:
    """Small batches, since a large one would take longer than the whole trial."""
    from torchvision.transforms import v2

    open_video, augment = _torchcodec(), v2.RandAugment(2, 9)
    frames_at = functools.cache(lambda: open_video(path, 1)[1])

    def read(clip: list[int]) -> Any:
        return augment(frames_at()([SOURCE_FPS * k for k in clip]))

    return _in_dataloader(read, open_video(path, 1)[0] // SOURCE_FPS, 2, threads)


def _on_every_core(work: Callable[[Any], object], items: Sequence[Any], threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        shares = [items[k::threads] for k in range(threads)]
        return once(lambda: sum(pool.map(lambda share: len(list(map(work, share))), shares)))


def clips_limit(path: Path, threads: int) -> float:
    """libjpeg-turbo, scaling in the DCT, or libpng."""
    from PIL import Image

    def decode(file: Path) -> None:
        with Image.open(file) as image:
            image.draft("RGB", (SIDE, SIDE))
            # In one call, during which Pillow lets other threads run.
            image.decodermaxblock = 1 << 24
            image.load()

    return _on_every_core(decode, sorted(path.iterdir()), threads) / CLIP


def training_limit(path: Path, threads: int) -> float:
    """Each file is decoded once, and ends a clip in each epoch."""
    return clips_limit(path, threads) * CLIP * EPOCHS


def short_limit(path: Path, threads: int) -> float:
    """A store has no codec, so this is copying its bytes."""
    stored, length = np.fromfile(path, np.uint8), CLIP * SIDE * SIDE * 3
    copies = np.ones_like(stored)

    def copy(start: int) -> None:
        copies[start : start + length] = stored[start : start + length]

    return _on_every_core(copy, list(range(0, len(stored) - length, length)) * 10, threads)


def find(name: str) -> Callable[[Path, int], float]:
    work, _, loader = name.partition("_")
    return globals().get(name) or functools.partial(globals()[f"_{work}"], globals()[f"_{loader}"])
