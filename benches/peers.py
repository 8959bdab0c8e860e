"""The loader beside its peers: `python benches/peers.py VIDEO WORK_FOLDER [ROW...]`.

It needs the ffmpeg command and `uv sync --group bench`; a peer that is missing or fails is named
and left out. VIDEO's first ten seconds are looped. Each timing has a process of its own. Every
loader is tried at each thread count; then ours, the two fastest peers and the bare codec are
repeated in turn, so that drift hits all alike, and their medians are compared.
"""

import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jobs
import short_videos
import torchvision.transforms.v2  # noqa: F401 - once here, and not in each timing's process
from spirit.loader import open_frames

CORES, REPEATS = os.cpu_count() or 1, int(os.environ.get("BENCH_REPEATS", 5))
# DALI is not among them: on the CPU it does not decode H.264.
READERS = ("decord", "pyav", "torchcodec", "spdl", "video_reader")
SAMPLERS = tuple(f"samples_{peer}" for peer in READERS)
DECODERS = ("clips_pillow", "clips_spdl", "clips_dali")


@dataclass(frozen=True)
class Row:
    """Our job and its input; the peers' jobs, and their input if it is another."""

    ours: str
    input: str
    peers: tuple[str, ...] = ()
    peer_input: str | None = None


ROWS = {
    "video": Row("samples_ours", "480p.mp4", SAMPLERS),
    "one-keyframe": Row("samples_ours", "one-keyframe.mp4", SAMPLERS),
    "random": Row("random_ours", "480p.mp4", tuple(f"random_{peer}" for peer in READERS)),
    "tolerance": Row("seconds_ours", "1080p.mp4", tuple(f"seconds_{peer}" for peer in READERS)),
    "short-videos": Row("crops_ours", "short", tuple(f"crops_{peer}" for peer in READERS)),
    "jpeg": Row("clips_ours", "480p-jpg", DECODERS),
    "jpeg-training": Row("training_ours", "480p-jpg", DECODERS),
    "store": Row("short_ours", "raw.frames", ("clips_torchcodec",), "480p.mp4"),
    "store-long": Row("clips_ours", "raw.frames"),
    "store-cold": Row("cold_ours", "raw.frames"),
    "store-jpeg": Row("clips_ours", "jpeg.frames"),
    "evaluation-video": Row("evaluation_ours", "480p.mp4"),
    "evaluation-jpeg": Row("evaluation_ours", "480p-jpg"),
    "pack": Row("pack_ours", "480p.mp4"),
}
# A job, its input and a thread count.
Trial = tuple[str, str, int]


def prepare(source: Path, work: Path) -> None:
    def ffmpeg(*arguments: object) -> None:
        subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)

    loop, video = work / "loop.mp4", work / "480p.mp4"
    ffmpeg("-i", source, "-t", 10, "-an", "-vf", "scale=854:480,fps=25", loop)
    ffmpeg("-stream_loop", 5, "-i", loop, "-c", "copy", video)
    plain = "bframes=0:keyint=infinite:scenecut=0"
    ffmpeg("-i", video, "-t", 30, "-x264-params", plain, work / "one-keyframe.mp4")
    recorder = ["-preset", "veryfast", "-x264-params", "bframes=0:keyint=33:scenecut=0"]
    ffmpeg(
        "-i", source, "-t", 9.9, "-an", "-vf", "scale=1920:1080,fps=30", *recorder, work / "1.mp4"
    )
    ffmpeg("-stream_loop", 6, "-i", work / "1.mp4", "-c", "copy", work / "1080p.mp4")
    (work / "short").mkdir(exist_ok=True)
    for k in range(short_videos.COUNT):
        shutil.copy(loop, work / "short" / f"{k}.mp4")
    (folder := work / "480p-jpg").mkdir(exist_ok=True)
    ffmpeg("-i", video, "-vf", "fps=10", "-q:v", 2, "-start_number", 0, folder / "%06d.jpg")
    open_frames(folder).pack(work / "jpeg.frames", quality=90)
    open_frames(folder).pack(work / "raw.frames")


def run_job(job: str, path: Path, threads: int) -> float:
    return (getattr(short_videos, job, None) or jobs.find(job))(path, threads)


def rate(trial: Trial, work: Path) -> float:
    job, name, threads = trial
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_job, job, work / name, threads).result()


def measure(name: str, work: Path, rates: dict[Trial, list[float]]) -> None:
    """Print a row. `rates` holds all timings so far, since two rows have the same peers."""
    row = ROWS[name]
    best_trials = []
    for peer in row.peers:
        trials = [(peer, row.peer_input or row.input, threads) for threads in (CORES, CORES + 1)]
        try:
            rates |= {trial: [rate(trial, work)] for trial in trials if trial not in rates}
        except Exception as error:
            print(f"{peer} does not run: {error!r:.200}", file=sys.stderr)
            continue
        best_trials.append(max(trials, key=lambda trial: rates[trial][0]))
    best_trials.sort(key=lambda trial: rates[trial][0], reverse=True)
    ours = (row.ours, row.input, CORES)
    limit = (row.ours.replace("_ours", "_limit"), row.input, CORES)
    for trial in ([ours, *best_trials[:2], limit] if best_trials else [ours]) * REPEATS:
        if len(rates.setdefault(trial, [])) < REPEATS:
            rates[trial].append(rate(trial, work))
    median = {trial: statistics.median(rates[trial]) for trial in (ours, *best_trials)}
    line = f"{name}: ours {median[ours]:.1f}/s"
    line += "".join(f", {trial[0].partition('_')[2]} {median[trial]:.1f}" for trial in best_trials)
    if best_trials:
        ratio = median[ours] / max(median[trial] for trial in best_trials)
        line += f"; {ratio:.2f}x; limit {statistics.median(rates[limit]):.1f}"
    print(line, flush=True)


if __name__ == "__main__":
    (work_folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    if not (work_folder / "raw.frames").exists():
        prepare(Path(sys.argv[1]), work_folder)
    timings: dict[Trial, list[float]] = {}
    for wanted in sys.argv[3:] or ROWS:
        measure(wanted, work_folder, timings)
