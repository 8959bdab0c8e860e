"""A folder of clips that can be passed on, its list of contents, and the key that stays behind.

The key is written before the clips that it names, and `clips.csv` after them. So a clip is always
in the key, and a clip that `clips.csv` lacks is unfinished.
"""

from __future__ import annotations

import csv
import io
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spirit.data.sampling import content_id
from spirit.data.sources.joined import Source, parts_of
from spirit.data.sources.layout import CLIPS
from spirit.errors import InputError, counted, log, some
from spirit.evaluation.predictions.spreadsheets import BOM, as_written, csv_text, unescaped
from spirit.storage import old_ledgers
from spirit.storage.files import read_text, recreate, replacing, write_text
from spirit.storage.manifest import MANIFEST
from spirit.storage.outputs import written_by
from spirit.storage.runner import Runner

NOT_HIDDEN = "-not-hidden"
CONTENTS_COLUMNS = ("video", "track", "start", "end", "label", "source")


class Clip(NamedTuple):
    """A row of the key.

    Attributes:
        clip: The clip's name, without `.mp4`.
        video: The name of its recording.
        recording: The paths of that recording's files.
        content: The hash of those files. Keys of earlier releases lack it.
    """

    clip: str
    video: str
    start: float
    end: float
    first_frame: int
    frames: int
    recording: str
    content: str = ""


class Shows(NamedTuple):
    """A row of `clips.csv`, without the clip's name. Its times count from the clip's start."""

    track: str
    start: float
    end: float
    label: str
    source: str


class ClipFolder:
    """Opens a folder and its key, and refuses a folder that holds anything but finished clips."""

    def __init__(self, runner: Runner, folder: Path, key: Path) -> None:
        self._runner, self._folder, self._key_path = runner, folder, key
        for parent in key.resolve().parents:
            if parent == folder.resolve() or written_by(parent / CLIPS) == "clips":
                raise InputError(f"{key}: would be passed on too; name a --key outside {parent}")
        runner.extend(key)
        runner.file(key)
        runner.folder(folder, [CLIPS])
        files = [path for path in folder.glob("[!.]*") if path.name not in (MANIFEST, CLIPS)]
        if others := sorted(path.name for path in files if not runner.own_record(path)):
            raise InputError(
                f"{folder}: holds {some(others, 3)}, which would be passed on too; choose a folder "
                "for the clips alone"
            )
        self._key = {clip.clip: clip for clip in _read_key(key)}
        self._by_frames = defaultdict(list)
        self._by_video: dict[str, set[str]] = defaultdict(set)
        for clip in self._key.values():
            self._by_video[clip.video].add(clip.clip)
            self._by_frames[clip.first_frame, clip.frames].append(clip)
        listed = _read_contents(folder / CLIPS)
        names = {path.stem for path in files}
        self._contents = {name: listed[name] for name in names if name in listed}
        if unknown := sorted(self._contents.keys() - self._key.keys()):
            raise InputError(
                f"{folder}: holds clips that {key} does not list, such as {unknown[0]}; name "
                "their key with --key, or choose another folder"
            )
        self._unfinished = [name for name in names - listed.keys() if self._is_unfinished(name)]
        self._planned: set[str] = set()
        self._new: set[str] = set()
        self._has_cut = False
        self._is_saved = False

    def _is_unfinished(self, name: str) -> bool:
        """Judge a clip that `clips.csv` does not list."""
        record = self._runner.own_record(self.path(name))
        if record and not record.settings:
            # Earlier releases did not list a clip without labels.
            return name not in self._key
        if not (self._folder / CLIPS).exists():
            raise InputError(
                f"{self._folder}: holds clips but no {CLIPS}; put that back, or choose another "
                "folder"
            )
        return True

    def path(self, name: str) -> Path:
        return self._folder / f"{name}.mp4"

    def plan(
        self, video: str, source: Source, frames: range, times: Sequence[float], is_hidden: bool
    ) -> Clip:
        """Give a stretch a random name, or the one that an earlier call gave it."""
        files = "; ".join(str(part.absolute()) for part in parts_of(source))
        content = content_id(source)
        earlier = (
            clip.clip.removesuffix(NOT_HIDDEN)
            for clip in self._by_frames[frames.start, len(frames)]
            if clip.video == video
            and (clip.content == content or self._is_old_clip_of(source, files, clip))
        )
        name = next(earlier, f"clip-{secrets.token_hex(5)}")
        if not is_hidden:
            name += NOT_HIDDEN
        if name not in self._key:
            self._new.add(name)
        self._planned.add(name)
        self._by_video[video].add(name)
        start, end = map(as_written, times)
        self._key[name] = Clip(name, video, start, end, frames.start, len(frames), files, content)
        return self._key[name]

    def _is_old_clip_of(self, source: Source, files: str, clip: Clip) -> bool:
        """Whether a clip that has no hash in the key was cut from these files, as they are now."""
        path = self.path(clip.clip)
        if clip.content or clip.recording != files or not path.exists():
            return False
        return old_ledgers.was_made_from(path, "", parts_of(source))

    def refuse_clips_of(self, videos: Sequence[str]) -> None:
        """Refuse to leave earlier clips of excluded videos among those that are passed on."""
        left = [name for name in self._contents if self._key[name].video in videos]
        names = some(dict.fromkeys(self._key[name].video for name in left))
        self._refuse_or_remove(
            left, f"of {names} from an earlier call, and data.drop excludes that"
        )

    def refuse_unhidden(self) -> None:
        """Refuse clips that were cut with `--show-out-of-body`, and that this call would leave."""
        left = [name for name in self._unhidden() if _twin(name) not in self._planned]
        self._refuse_or_remove(
            left, f"from an earlier call whose out-of-body frames are not hidden: {some(left, 3)}"
        )

    def unplanned(self, video: str) -> list[tuple[Clip, list[Shows]]]:
        """Return the earlier clips of a recording that this call would leave, with their rows."""
        own = self._by_video[video]
        # A namesake's clips have nothing to do with these labels.
        recordings = {self._key[name].content for name in own & self._planned}
        return [
            (self._key[name], self._contents[name])
            for name in sorted(own & self._contents.keys())
            if not {name, _twin(name)} & self._planned and self._key[name].content in recordings
        ]

    def refuse_outdated(self, names: Sequence[str]) -> None:
        """Refuse to leave clips that were cut by labels which have since been corrected."""
        self._refuse_or_remove(
            names, f"from an earlier call whose labels have changed since: {some(names, 3)}"
        )

    def _refuse_or_remove(self, names: Sequence[str], description: str) -> None:
        """Stop for clips that must not stay in the folder or, with `--overwrite`, delete them."""
        if names and not self._runner.overwrite:
            raise InputError(
                f"{self._folder}: holds {counted(len(names), 'clip')} {description}. Choose "
                "another folder, or add --overwrite to delete them"
            )
        self._remove(names)

    def begin(self) -> None:
        """Write the key, and delete what a killed command left unfinished."""
        self._write_key()
        self._remove(self._unfinished)
        for partial in self._folder.glob(".*.partial.*"):
            partial.unlink()
        self.save()

    def finished(self, name: str) -> list[Shows] | None:
        """Return the rows of a clip that need not be cut again."""
        if name in self._contents and self._runner.is_current(self.path(name)):
            return self._contents[name]
        self._has_cut = True
        return None

    def add(self, name: str, rows: list[Shows]) -> None:
        """List a clip that has been cut. It replaces its twin with the other kind of hiding."""
        self._remove([_twin(name)])
        self._key.pop(_twin(name), None)
        self._contents[name] = rows
        self._is_saved = False

    def save(self) -> None:
        if not self._is_saved:
            # By name, so that their order does not tell which clips are of one patient.
            rows = [[name, *row] for name in sorted(self._contents) for row in self._contents[name]]
            write_text(self._folder / CLIPS, BOM + csv_text([CONTENTS_COLUMNS, *rows]))
            self._is_saved = True

    def end(self, is_hidden: bool) -> None:
        """Take the clips that failed out of the key, and hide the order of the others."""
        for name in self._new:
            if not self.path(name).exists():
                del self._key[name]
        self._write_key()
        self._hide_order()
        if is_hidden and (left := self._unhidden()):
            log.warning(
                "%s: still holds clips from an earlier call whose out-of-body frames are not "
                "hidden: %s. Delete them before you pass it on",
                *(self._folder, some(left)),
            )

    def _unhidden(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob(f"[!.]*{NOT_HIDDEN}.mp4"))

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)
            if self._contents.pop(name, None) is not None:
                self._is_saved = False

    def _write_key(self) -> None:
        if not self._key:
            self._key_path.unlink(missing_ok=True)
            return
        text = BOM + csv_text([Clip._fields, *self._key.values()])
        with replacing(self._key_path, secret=True) as partial:
            partial.write_text(text, "utf-8", "backslashreplace", newline="")

    def _hide_order(self) -> None:
        """Clips that were created one after another are of one patient, so create them all anew.

        A file's creation time cannot be set. Afterwards it follows the clips' random names.
        """
        paths = sorted(self._folder.glob("[!.]*.mp4"))
        # Their dates differ if an earlier call was killed before it had done this.
        if not self._has_cut and len({path.stat().st_mtime_ns for path in paths}) <= 1:
            return
        for path in paths:
            recreate(path)
        now = time.time()
        for path in paths:
            with suppress(OSError):  # Some shares do not let a file's date be set.
                os.utime(path, (now, now))


def _twin(name: str) -> str:
    return name.removesuffix(NOT_HIDDEN) if name.endswith(NOT_HIDDEN) else name + NOT_HIDDEN


def _read_table(path: Path) -> list[list[str]]:
    if not path.exists():
        return []
    return [list(map(unescaped, row)) for row in csv.reader(io.StringIO(read_text(path))) if row]


def _read_key(path: Path) -> list[Clip]:
    header, *rows = _read_table(path) or [list(Clip._fields)]
    with suppress(ValueError, TypeError):
        if tuple(header) in (Clip._fields, Clip._fields[:-1]):
            return [
                Clip(clip, video, *_seconds(start, end), int(first), int(frames), *rest)
                for clip, video, start, end, first, frames, *rest in rows
            ]
    raise InputError(
        f"{path}: would be lost, since it is no key of clips or its columns have been changed; "
        "name another --key"
    )


def _read_contents(path: Path) -> dict[str, list[Shows]]:
    contents = defaultdict(list)
    try:
        for name, track, start, end, label, source in _read_table(path)[1:]:
            contents[name].append(Shows(track, *_seconds(start, end), label, source))
    except ValueError:
        raise InputError(
            f"{path}: its columns have been changed, so it cannot be added to; choose another "
            "folder"
        ) from None
    return contents


def _seconds(start: str, end: str) -> tuple[float, float]:
    return as_written(float(start)), as_written(float(end))
