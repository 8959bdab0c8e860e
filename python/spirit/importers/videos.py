"""Which recording a label file means, and how long that is."""

from __future__ import annotations

import re
from collections import defaultdict
from fractions import Fraction
from functools import cache, lru_cache
from pathlib import Path

from spirit.data.labels.classes import name_key
from spirit.data.labels.tables import Sheet
from spirit.data.sources.joined import Source, parts_of
from spirit.data.sources.layout import (
    OTHER_RECORDINGS,
    VIDEO_SUFFIXES,
    folders_of_videos,
    is_first_part,
    listed_recordings,
    recording_id,
    recordings,
)
from spirit.data.sources.timeline import frame_times, stated_rate, stated_seconds
from spirit.errors import InputError, some
from spirit.importers.answers import Answers
from spirit.loader import open_frames

IMAGE = re.compile(r"(.*?)[-_. ]*(\d{1,12})\.(?:png|jpe?g|bmp|tiff?)", re.IGNORECASE)
# ELAN's exports name a video by its annotation file.
_SUFFIXES = VIDEO_SUFFIXES | OTHER_RECORDINGS | {".eaf"}
_LABELS_ENDING = re.compile(r"[-_. ](phases?|steps?|labels?|annotations?)$", re.IGNORECASE)


class Videos:
    """The recordings under a root. Ids keep their spelling, and are never joined to a path."""

    def __init__(self, root: Path, answers: Answers) -> None:
        self.answers = answers
        self.fps_was_used = False
        # Where there is both a file and a folder, the file comes last and so is used.
        found = sorted(recordings(root), key=Path.is_file)
        self._paths: dict[str, Source] = {name_key(recording_id(path)): path for path in found}
        self._spelling = {name_key(recording_id(path)): recording_id(path) for path in found}
        self._namesakes = defaultdict(list)
        for path in found:
            self._namesakes[name_key(recording_id(path))].append(path)
        self._listed_in: dict[Source, str] = {}
        for id, source in listed_recordings(root, found).items():
            self._paths[name_key(id)] = source
            self._namesakes[name_key(id)] = [p for p in self._namesakes[name_key(id)] if p.is_dir()]
            self._spelling[name_key(id)] = id
            self._listed_in |= dict.fromkeys(parts_of(source), id)
        self._folders_of_videos: dict[str, Source] = {}
        for folder, source in folders_of_videos(root, found).items():
            self._folders_of_videos[name_key(folder.name)] = source
            self._spelling.setdefault(name_key(folder.name), folder.name)
        self._cells: dict[tuple[Path, str], str] = {}
        self._folders: dict[tuple[Path, str], str] = {}
        self._rates: dict[Source, Fraction] = {}
        # Each of a video's frames has a time, so only the latest videos' are cached.
        self.frame_times = lru_cache(4)(frame_times)
        self.file_numbers = cache(self._file_numbers)
        self.rough_seconds = cache(self._rough_seconds)

    @property
    def ids(self) -> list[str]:
        return [self._spelling[key] for key in self._paths]

    def require_one(self, id: str) -> None:
        """Refuse a name that two recordings have, as two centres' first cases may."""
        found = self._namesakes.get(name_key(id), [])
        files = [path for path in found if path.is_file()]
        if len(files) > 1 or len(found) - len(files) > 1:
            raise InputError(f"{id}: could be any of {some(found)}; keep one, or rename the others")

    def path(self, id: str) -> Source | None:
        path, parts = self._paths.get(name_key(id)), self._folders_of_videos.get(name_key(id))
        is_whole = path and path.is_file() and not (parts and is_first_part(path, parts))
        return path if is_whole else parts or path

    def whole(self, id: str) -> str:
        """Return the recording that videos.csv lists this file in, or else the id itself."""
        path = self.path(id)
        return self._listed_in.get(path, id) if path else id

    def file(self, id: str) -> Source | None:
        path = self.path(id)
        return path if path and path.is_file() else None

    def in_cell(self, sheet: Sheet, row: int, cell: str) -> str:
        """Turn a cell such as `videos\\Case 1.MP4` into an id."""
        if (sheet.path, cell) not in self._cells:
            *folders, _ = re.split(r"[/\\]", cell)
            name = self._stem(cell)
            if not name or name.startswith(".") or ".." in folders or len(name.encode()) > 200:
                raise sheet.fault(row, f"has video {cell!r:.80}; write the file's name alone")
            folder = name_key("/".join(folders))
            if folder and self._folders.setdefault((sheet.path, name_key(name)), folder) != folder:
                raise sheet.fault(row, f"has a second video named {name}; give each its own name")
            self._cells[sheet.path, cell] = self._spelling.setdefault(name_key(name), name)
        return self._cells[sheet.path, cell]

    def named(self, *names: str) -> str:
        """Return the first of these file names or paths that is a recording, or else the first."""
        stems = [stem[:200] for stem in map(self._stem, names) if stem]
        if not stems:
            raise ValueError("it names no video")
        stem = next(filter(self.path, stems), stems[0])
        return self._spelling.setdefault(name_key(stem), stem)

    def of_file(self, path: Path, *names: str) -> str:
        """Return the video of a label file that has one, given the names that it holds for it.

        Failing those, it is the one in the file's name, as in `case1_anna.csv`, or its folder's.
        """
        names = tuple(filter(None, names))
        stem = _LABELS_ENDING.sub("", path.stem)
        id = self.named(*names, path.stem, stem, path.absolute().parent.name)
        # A folder of videos may hold many recordings, each with its label file.
        is_its_folder = id == path.absolute().parent.name and name_key(id) not in self._paths
        if (self.path(id) and not is_its_folder) or names:
            return id
        if in_name := self.in_name(path.stem):
            return in_name
        if self.path(id) and len(self._paths) > 1 and not re.search(r"\d", stem):
            return id
        if len(self._paths) == 1 and not re.search(r"\d", stem):
            return self._spelling[next(iter(self._paths))]
        return self.named(stem)

    def in_name(self, name: str) -> str | None:
        """Return the recording whose id stands in a file's name."""
        for known in (self._paths, self._folders_of_videos):
            if within := [key for key in known if _holds(name_key(name), key)]:
                return self._spelling[max(within, key=len)]
        return None

    def of_image(self, name: str) -> tuple[str | None, int]:
        """Split `03/0001.png` or `03_1.png` into a video, if it names one, and a number."""
        *folders, file = re.split(r"[/\\]", name)
        if not (match := IMAGE.fullmatch(file)):
            raise ValueError(f"the image {name!r:.80} has no frame number at the end of its name")
        prefix = re.sub(r"(?i)[-_. ]*(frame|image|img)$", "", match[1])
        names = [name for name in (prefix, *folders[-1:]) if name.strip(". ")]
        return (self.named(*names) if names else None), int(match[2])

    def _stem(self, written: str) -> str:
        name = re.split(r"[/\\]", written)[-1].strip()
        stem, dot, suffix = name.rpartition(".")
        has_suffix = f"{dot}{suffix.lower()}" in _SUFFIXES and not self.path(name)
        return stem.strip() if has_suffix else name

    def stated_fps(self) -> Fraction | None:
        """Return the rate at which the user says that labels count frames, and note its use."""
        self.fps_was_used = True
        return self.answers.rate

    def rate(self, id: str) -> Fraction | None:
        """Return the rate that a video's timecodes count by, if it can be known."""
        if self.answers.fps or not (file := self.file(id)):
            return self.stated_fps()
        if file not in self._rates:
            self._rates[file] = stated_rate(parts_of(file)[0])
        return self._rates[file]

    def _rough_seconds(self, id: str) -> float | None:
        """Return a video file's length without reading it through."""
        if not (file := self.file(id)):
            return None
        return sum(stated_seconds(part) or 0 for part in parts_of(file)) or None

    def _file_numbers(self, id: str) -> tuple[int, ...]:
        """Return the first and the last number in a video's folder of frames, if it has one."""
        folders = [path for path in self._namesakes.get(name_key(id), []) if path.is_dir()]
        return tuple(open_frames(folders[0]).numbers[[0, -1]].tolist()) if folders else ()


def _holds(name: str, id: str) -> bool:
    """Whether a file's name is an id and some words. `case1_2` may be another video."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(id)}(?![^\W_]|[\W_]+\d)", name))
