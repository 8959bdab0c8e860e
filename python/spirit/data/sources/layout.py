"""Finding label files and recordings under a root. A video id is never joined to a path."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.records import Dataset
from spirit.data.sources.frame_links import attach_linked_frames
from spirit.data.sources.joined import (
    Joined,
    Source,
    by_folder,
    listed,
    may_be_one_recording,
    parts_of,
)
from spirit.data.sources.series import check_series
from spirit.errors import some
from spirit.loader import LoaderError, open_frames
from spirit.storage.outputs import written_by

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".mxf", ".flv", ".vob", ".vro", ".mod", ".tod", ".m2t", ".m2p", ".mpe", ".3gp"}
    | {".3g2", ".asf", ".qt", ".f4v", ".divx"}
)
# Recordings in containers that the loader does not open.
OTHER_RECORDINGS = frozenset(
    {".dcm", ".dicom", ".ogv", ".h264", ".264", ".h265", ".265", ".hevc", ".m2v", ".dv", ".rm"}
    | {".rmvb", ".mjpeg", ".mjpg", ".y4m", ".dav", ".nut"}
)
MAX_DEPTH = 4
# Pictures beside videos are frames only if there are this many, and one for every 2 s of video.
MAX_SNAPSHOTS = 50
OVERLAY_ENDING = "-overlay.mp4"
# The list in a folder of our clips, which are no further operations.
CLIPS = "clips.csv"
_OUR_VIDEO = re.compile(rf".+{re.escape(OVERLAY_ENDING)}|review-copy-[0-9a-f]+\.mp4")
_FRAME = re.compile(r"[^.].*\.(jpe?g|png|bmp|tiff?)", re.IGNORECASE)


def is_hidden(name: str) -> bool:
    """Whether a file manager, an archiver or an editor has left a file."""
    return name.startswith((".", "~$", "__MACOSX"))


def visible(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    return sorted(p for p in folder.iterdir() if not is_hidden(p.name))


def label_files(root: Path, folders: tuple[str, ...], ending: str) -> dict[str, Path]:
    """Map video ids to the files in the first of `folders`, or else `root`, that has some."""
    for folder in (*(root / name for name in folders), root):
        files = [path for path in visible(folder) if path.name.lower().endswith(ending)]
        if files:
            return {path.name[: -len(ending)]: path for path in files}
    return {}


def is_video(path: Path) -> bool:
    """Whether a file in a folder is a recording. Our own overlays and review copies are not."""
    return path.suffix.lower() in VIDEO_SUFFIXES and not _OUR_VIDEO.fullmatch(path.name)


def without_video_suffix(name: str) -> str:
    """Make a video's id of its file's name, which people often type instead."""
    suffix = Path(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else name


def holds_frames(folder: Path) -> bool:
    """Whether a folder's pictures are a recording. Beside videos, they are usually snapshots."""
    with os.scandir(folder) as entries:
        inside = [entry for entry in entries if not entry.name.startswith(".")]
    others = [entry for entry in inside if not _FRAME.fullmatch(entry.name)]
    frames = len(inside) - len(others)
    may_be_snapshots = frames < MAX_SNAPSHOTS
    if frames <= len(others):
        return False
    if may_be_snapshots and any(entry.is_dir() for entry in others):
        return False
    videos = [Path(entry.path) for entry in others if is_video(Path(entry.path))]
    return not videos or (not may_be_snapshots and 2 * frames >= _seconds_in(videos))


def _seconds_in(videos: list[Path]) -> int:
    seconds = 0
    for video in videos:
        with suppress(LoaderError):
            seconds += len(open_frames(video))
    return seconds


def recordings(
    folder: Path, depth: int = MAX_DEPTH, unread: list[Path] | None = None
) -> Iterator[Path]:
    """Yield the video files and frame folders below a folder. `unread` gets other recordings."""
    for path in visible(folder):
        if not path.is_dir():
            if is_video(path):
                yield path
            elif unread is not None and path.suffix.lower() in OTHER_RECORDINGS:
                unread.append(path)
        elif not os.access(path, os.R_OK | os.X_OK):
            continue
        elif holds_frames(path):
            yield path
        elif depth > 1 and written_by(path / CLIPS) != "clips":
            yield from recordings(path, depth - 1, unread)


def recording_id(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def listed_recordings(root: Path, found: list[Path]) -> dict[str, Source]:
    """Return what videos.csv makes of the recordings that were `found` below a root."""
    return listed(root, [path for path in found if path.is_file()])


def folders_of_videos(root: Path, found: list[Path]) -> dict[Path, Source]:
    """Return the folders whose videos are one recording if labels go by the folder's name."""
    folders = by_folder(path for path in found if path.is_file() and path.parent != root)
    return {folder: files for folder, files in folders.items() if may_be_one_recording(folder)}


def is_first_part(file: Source, folder: Source) -> bool:
    """Whether `op/op.mp4` is no whole recording, since `op/op_2.mp4` lies beside it."""
    if not (isinstance(folder, Joined) and isinstance(file, Path) and file in folder):
        return False
    later = re.compile(rf"{re.escape(file.stem)}[\W_]+(part)?[\W_]*\d+\)?", re.IGNORECASE)
    return any(later.fullmatch(part.stem) for part in folder)


def attach_recordings(dataset: Dataset) -> list[Path]:
    """Give each video its files or folder, and return the recordings that have no labels.

    Its files are those that videos.csv lists; or the file of its name; or those in the folder of
    its name.
    """
    if dataset.frame_files:
        attach_linked_frames(dataset)
        return []
    unread: list[Path] = []
    found = list(recordings(dataset.root, unread=unread))
    in_table: dict[str, Source] = {}
    with dataset.collecting():
        in_table = {name_key(id): s for id, s in listed_recordings(dataset.root, found).items()}
    named, in_folder = defaultdict(list), defaultdict(list)
    for path in found:
        named[name_key(recording_id(path))].append(path)
    for folder, source in folders_of_videos(dataset.root, found).items():
        in_folder[name_key(folder.name)].append(source)
    unopened = {name_key(path.stem): path for path in unread if not named[name_key(path.stem)]}
    used: set[Path] = set()
    for id in dataset.ids:
        key = name_key(id)
        folders = [path for path in named[key] if path.is_dir()]
        files: list[Source] = [path for path in named[key] if not path.is_dir()]
        if key in in_table:
            files = [in_table[key]]
        elif not files or any(is_first_part(files[0], parts) for parts in in_folder[key]):
            files = in_folder[key]
            for parts in (source for source in files if isinstance(source, Joined)):
                with dataset.collecting(id):
                    check_series(parts)
                order = some(part.name for part in parts)
                dataset.warn(f"{parts[0].parent}: is one recording, in this order: {order}", id)
        used.update(folders, *map(parts_of, files))
        if len(files) > 1 or len(folders) > 1:
            dataset.error(f"{id}: could be any of {some([*files, *folders])}; keep one", id)
        elif not files and not folders and key in unopened:
            dataset.error(how_to_convert(unopened.pop(key)), id)
        elif not files and not folders:
            dataset.error(
                f"{dataset.root}: has labels for {id}, but neither a video file nor a folder of "
                f"frames of that name, such as videos/{id}.mp4",
                id,
            )
        elif id in dataset.videos:
            file, frames = next(iter(files), None), next(iter(folders), None)
            dataset.videos[id] = replace(dataset.videos[id], file=file, folder=frames)
    for path in unopened.values():
        dataset.warn(how_to_convert(path))
    return [path for path in found if path not in used]


def how_to_convert(path: Path) -> str:
    names = (shlex.quote(f"./{name}") for name in (path.name, f"{path.stem}.mp4"))
    command = "ffmpeg -i {} -c:v copy -an {}".format(*names)
    is_dicom = path.suffix.lower() in (".dcm", ".dicom")
    cure = "export it as MP4 from your DICOM viewer" if is_dicom else f"convert it, as by {command}"
    return f"{path}: is a recording in a format that SPIRIT does not read; {cure}"
