"""The loader beside its peers: `python benches/peers.py VIDEO WORK_FOLDER [ROW...]`.

It needs the ffmpeg command and `uv sync --group bench`; a peer that is missing or fails is named
and left out. The inputs are made from VIDEO's first ten seconds, once. Each timing has a process of
its own. Every peer is tried at each thread count. Then ours and the two fastest peers are timed
anew, in turns, so that drift hits all alike. The ratio is the median of the turns' ratios, against
the peer for which it is lowest. It prints a Markdown table.
"""

import importlib.metadata
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jobs
import short_videos
import single_frames
import torchvision.transforms.v2  # noqa: F401 - once here, and not in each timing's process
from spirit import _native
from spirit.loader import open_frames

CORES, REPEATS = os.cpu_count() or 1, int(os.environ.get("BENCH_REPEATS", 9))
# DALI is not among them: on the CPU it does not decode H.264.
READERS = ("decord", "pyav", "torchcodec", "spdl", "video_reader")
PACKAGES = (
    "torchcodec",
    "decord",
    "av",
    "spdl",
    "video-reader-rs",
    "pillow",
    "nvidia-dali-cuda120",
)
DECODERS = ("clips_pillow", "clips_torchcodec_jpeg", "clips_spdl", "clips_dali")


@dataclass(frozen=True)
class Row:
    """Our job and its input; the peers' jobs, their input if it is another, and their threads."""

    title: str
    ours: str
    input: str
    peers: tuple[str, ...] = ()
    peer_input: str | None = None
    peer_threads: tuple[int, ...] = (CORES, CORES + 1)


def video_row(title: str, work: str, video: str) -> Row:
    return Row(title, f"{work}_ours", video, tuple(f"{work}_{peer}" for peer in READERS))


def single_frames_row(title: str, work: str, video: str, *threads: int) -> Row:
    peers = tuple(f"{work}_{peer}" for peer in single_frames.LIBRARIES if peer != "ours")
    return Row(title, f"{work}_ours", video, peers, peer_threads=threads)


ROWS = {
    "loop": single_frames_row(
        "Every frame in order, one a call", "loop", "loop.mp4", 1, CORES, CORES + 1
    ),
    "loop-cpu": single_frames_row("The same, per CPU second", "cpuloop", "loop.mp4", 1),
    "pairs": single_frames_row(
        "Two nearby frames at random, H.264, per CPU second", "cpupairs", "robot-h264.mp4", 1
    ),
    "pairs-av1": single_frames_row("The same in AV1", "cpupairs", "robot-av1.mp4", 1),
    "video": video_row("Video to 1 fps samples, opening included", "samples", "480p.mp4"),
    "one-keyframe": video_row(
        "The same without B-frames, from a single keyframe", "samples", "one-keyframe.mp4"
    ),
    "random": video_row("Single frames at random from an open file", "random", "480p.mp4"),
    "tolerance": video_row(
        "A frame a second from 1080p with `tolerance=1`; the peers' are exact",
        "seconds",
        "1080p.mp4",
    ),
    "short-videos": video_row(
        "One random, cropped clip from each of many short videos, opening included",
        "crops",
        "short",
    ),
    "jpeg": Row("Augmented clips from JPEG folders", "clips_ours", "480p-jpg", DECODERS),
    "jpeg-training": Row(
        "The same through a store: five epochs, packing included",
        "training_ours",
        "480p-jpg",
        DECODERS,
    ),
    "store": Row(
        "Clips from a store, in epochs of four batches; the peer reads the video",
        "short_ours",
        "raw.frames",
        ("clips_torchcodec",),
        "480p.mp4",
        (CORES,),
    ),
    "store-long": Row("Clips from a store, in a long epoch", "clips_ours", "raw.frames"),
    "store-cold": Row("The same, dropped from the page cache", "cold_ours", "raw.frames"),
    "store-jpeg": Row("Clips from a JPEG store", "clips_ours", "jpeg.frames"),
    "evaluation-video": Row("Evaluation clips from a video", "evaluation_ours", "480p.mp4"),
    "evaluation-jpeg": Row("Evaluation clips from JPEG folders", "evaluation_ours", "480p-jpg"),
    "pack": Row("Samples packed from a video", "pack_ours", "480p.mp4"),
}
# A job, its input and a thread count.
Trial = tuple[str, str, int]


def prepare(source: Path, work: Path) -> None:
    def ffmpeg(*arguments: object) -> None:
        subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)

    loop, video = work / "loop.mp4", work / "480p.mp4"
    ffmpeg("-i", source, "-t", 10, "-an", "-vf", "scale=854:480,fps=25", loop)
    ffmpeg("-stream_loop", 3, "-i", loop, "-c", "copy", video)
    plain = "bframes=0:keyint=infinite:scenecut=0"
    ffmpeg("-i", video, "-t", 20, "-x264-params", plain, work / "one-keyframe.mp4")
    recorder = ["-preset", "veryfast", "-x264-params", "bframes=0:keyint=33:scenecut=0"]
    ffmpeg(
        "-i", source, "-t", 9.9, "-an", "-vf", "scale=1920:1080,fps=30", *recorder, work / "1.mp4"
    )
    ffmpeg("-stream_loop", 1, "-i", work / "1.mp4", "-c", "copy", work / "1080p.mp4")
    robot = ["-i", source, "-t", 10, "-an", "-vf", "scale=640:480,fps=30", "-g", 2, "-crf", 30]
    ffmpeg(*robot, "-c:v", "libx264", work / "robot-h264.mp4")
    ffmpeg(*robot, "-c:v", "libsvtav1", "-preset", 12, work / "robot-av1.mp4")
    (work / "short").mkdir(exist_ok=True)
    for k in range(short_videos.COUNT):
        shutil.copy(loop, work / "short" / f"{k}.mp4")
    (folder := work / "480p-jpg").mkdir(exist_ok=True)
    ffmpeg("-i", video, "-vf", "fps=15", "-q:v", 2, "-start_number", 0, folder / "%06d.jpg")
    open_frames(folder).pack(work / "jpeg.frames", quality=90)
    open_frames(folder).pack(work / "raw.frames")


def run_job(job: str, path: Path, threads: int) -> float:
    timed = single_frames.JOBS.get(job) or getattr(short_videos, job, None) or jobs.find(job)
    return timed(path, threads)


def rate(trial: Trial, work: Path) -> float:
    job, name, threads = trial
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_job, job, work / name, threads).result()


def best_trials(row: Row, work: Path) -> dict[Trial, float]:
    """Return the fastest trial of each peer that runs, with its rate."""
    best = {}
    for peer in row.peers:
        trials = [(peer, row.peer_input or row.input, threads) for threads in row.peer_threads]
        try:
            rates = {trial: rate(trial, work) for trial in trials}
        except Exception as error:
            print(f"{peer} does not run: {error!r:.200}", file=sys.stderr)
            continue
        fastest = max(rates, key=rates.__getitem__)
        best[fastest] = rates[fastest]
    return best


def measure(row: Row, work: Path) -> None:
    """Print a row. The timings that chose the rivals do not count: they favour a lucky one."""
    rates, ours = best_trials(row, work), (row.ours, row.input, CORES)
    rivals = sorted(rates, key=rates.__getitem__, reverse=True)[:2]
    timed = [ours, *rivals]
    turns = [{trial: rate(trial, work) for trial in timed} for _ in range(REPEATS if rivals else 3)]
    rates |= {trial: statistics.median(turn[trial] for turn in turns) for trial in timed}
    ranked = sorted(rates.keys() - {ours}, key=rates.__getitem__, reverse=True)
    peers = ", ".join(f"{name_of(trial)} {figure(rates[trial])}" for trial in ranked)
    ratios = [statistics.median(turn[ours] / turn[rival] for turn in turns) for rival in rivals]
    ratio, limit = f"{min(ratios):.2f}x" if rivals else "", ""
    if rivals and row.ours not in single_frames.JOBS:
        limit = figure(rate((row.ours.replace("_ours", "_limit"), row.input, CORES), work))
    print(f"| {row.title} | {figure(rates[ours])} | {peers} | {ratio} | {limit} |", flush=True)


def name_of(trial: Trial) -> str:
    return trial[0].partition("_")[2].removesuffix("_jpeg").replace("_reader", "-reader-rs")


def figure(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.1f}"


def versions() -> str:
    installed = {
        package.name.lower().replace("_", "-"): package
        for package in importlib.metadata.distributions()
    }
    peers = [f"{name} {installed[name].version}" for name in PACKAGES if name in installed]
    return f"{CORES} cores, FFmpeg {_native.ffmpeg()[0]}; {', '.join(peers)}"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    (work_folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    if not (work_folder / "raw.frames").exists():
        prepare(Path(sys.argv[1]), work_folder)
    print(versions(), end="\n\n")
    print("| Job, per second | Ours | Peers | Ratio | Limit |\n| --- | --- | --- | --- | --- |")
    for wanted in sys.argv[3:] or ROWS:
        measure(ROWS[wanted], work_folder)
