"""`spirit clips`: labelled or predicted stretches as videos for others, under neutral names."""

from __future__ import annotations

import csv
import io
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.config.schema import Data
from spirit.data.classes import name_key
from spirit.data.joined import Source, parts_of
from spirit.data.layout import CLIPS, attach_recordings
from spirit.data.recordings import announce
from spirit.data.records import Dataset
from spirit.data.stretches import Stretch, united
from spirit.data.tracks import UNLABELLED
from spirit.data.unlabelled import find_inputs
from spirit.errors import InputError, Lacking, log, some, suggestion
from spirit.evaluation.predictions.origins import Origins
from spirit.evaluation.predictions.spreadsheets import BOM, as_written, csv_text, unescaped
from spirit.loader import LoaderError
from spirit.storage.files import read_text, replacing, write_text
from spirit.storage.outputs import Outputs, written_by
from spirit.study.cutting import Cutter
from spirit.study.stretches import read_stretches

NOT_HIDDEN = "-not-hidden"
CONTENTS_COLUMNS = ("video", "track", "start", "end", "label", "source")
KEY_COLUMNS = ("clip", "video", "start", "end", "first_frame", "frames", "recording")
Row = list[object]


@dataclass(frozen=True)
class Request:
    """What to cut. Without `labels`, each recording is one clip.

    Attributes:
        data: Its root is a dataset, a label file, or what `spirit predict` wrote.
        recordings: Where the videos are, if they are not with the labels.
    """

    data: Data
    out: Path
    labels: Sequence[str] = ()
    before: float = 0
    after: float = 0
    recordings: Sequence[Path] = ()
    corrections: Path | None = None
    join: bool = False
    key: Path | None = None
    show_out_of_body: bool = False
    overwrite: bool = False

    @property
    def key_file(self) -> Path:
        out = self.out.resolve()
        return self.key or out.with_name(f"{out.name}-key.csv")


def clips(request: Request) -> tuple[int, list[Source]]:
    """Add the clips to the folder, and return their number and the recordings that failed."""
    out, key, root = request.out, request.key_file, request.data.root
    assert root
    for folder in key.resolve().parents:
        if folder == out.resolve() or written_by(folder / CLIPS) == "clips":
            raise InputError(f"{key}: would be passed on too; name a --key outside {folder}")
    dataset = read_stretches(request.data, request.corrections)
    announce(dataset)
    dataset.require_videos(dataset.ids)
    wanted = _wanted(dataset, request)
    sources = _sources(dataset, list(wanted), request)
    read = [root, *(part for source in sources.values() for part in parts_of(source))]
    outputs = Outputs("clips", request.overwrite, read)
    outputs.file(key)
    outputs.folder(out, [CLIPS])
    if strangers := [p.name for p in out.glob("[!.]*") if not outputs.holds(p)]:
        raise InputError(f"{out}: holds {some(strangers, 3)}, which would be passed on too")
    keys, contents = _rows(key), _rows(out / CLIPS)
    count, failed = 0, []
    with outputs.guarding():
        for id, source in sources.items():
            try:
                for name, in_key, shown in _cut(request, dataset, id, source, wanted[id], keys):
                    # The same stretch may have been cut before, with the other kind of name.
                    bare = name.removesuffix(NOT_HIDDEN)
                    twins = bare, bare + NOT_HIDDEN
                    for twin in {*twins} - {name}:
                        (out / f"{twin}.mp4").unlink(missing_ok=True)
                    keys = [row for row in keys if row[0] not in twins] + [in_key]
                    contents = [row for row in contents if row[0] not in twins] + shown
                    # By name, so that their order does not tell which clips are of one patient.
                    contents.sort(key=lambda row: str(row[0]))
                    with replacing(key) as partial:
                        partial.write_text(BOM + csv_text([KEY_COLUMNS, *keys]), "utf-8")
                    key.chmod(0o600)
                    write_text(out / CLIPS, BOM + csv_text([CONTENTS_COLUMNS, *contents]))
                    count += 1
            except Lacking:
                raise
            except (InputError, LoaderError) as error:
                log.error("%s", error)
                failed.append(source)
    outputs.forget_order(out)
    return count, failed


def _rows(path: Path) -> list[Row]:
    """Read back what an earlier call wrote, so that this one adds to it."""
    if not path.exists():
        return []
    try:
        text = io.StringIO(read_text(path))
        rows = list(csv.reader(text, quoting=csv.QUOTE_NONNUMERIC))
    except ValueError:
        raise InputError(f"{path}: has been changed, and cannot be added to; move it") from None
    return [
        [unescaped(cell) if isinstance(cell, str) else as_written(cell) for cell in row]
        for row in rows[1:]
    ]


def _wanted(dataset: Dataset, request: Request) -> dict[str, list[Stretch]]:
    """Return each video's stretches. Those that meet, with their margins, are one."""
    if not request.labels:
        return {id: [(0, math.inf)] for id in dataset.ids}
    classes = dataset.classes
    names = {(t, id): name for t in classes.tracks for id, name in enumerate(classes.names(t))}
    chosen = []
    for label in request.labels:
        if not (found := [at for at, name in names.items() if name_key(name) == name_key(label)]):
            hint = suggestion(label, list(names.values())) or f"; it has {some(names.values(), 12)}"
            raise InputError(f"{dataset.root}: has no label {label!r}{hint}")
        chosen += found
    wanted = {
        video.id: united(
            (max(start - request.before, 0), end + request.after)
            for name, id in chosen
            if (track := video.tracks.get(name)) is not None
            for start, end in track.where(track.ids == id).stretches()
        )
        for video in dataset.videos.values()
    }
    if not any(wanted.values()):
        raise InputError(f"{dataset.root}: no video shows {some(request.labels)}")
    if without := [id for id, stretches in wanted.items() if not stretches]:
        log.info("No %s, and so no clip: %s", " or ".join(request.labels), some(without))
    return {id: stretches for id, stretches in wanted.items() if stretches}


def _sources(dataset: Dataset, ids: Sequence[str], request: Request) -> dict[str, Source]:
    root, origins = dataset.root, Origins(request.data.root or dataset.root)
    if uncut := [id for id in ids if dataset.videos[id].raw]:
        raise InputError(f"{root}: the labels of {some(uncut)} are not on their videos' clock")
    if request.recordings:
        given = find_inputs(request.recordings, request.join)
        named = {name_key(id): source for id, source in given.items()}
        found = {id: named.get(name_key(id)) for id in ids}
    else:
        found = {id: origins.of(id) for id in ids}
    if not request.recordings and not all(found.values()):
        folder = root if root.is_dir() else root.parent
        beside = replace(dataset, root=folder, videos=dict(dataset.videos), problems=[])
        attach_recordings(beside)
        found = {id: found[id] or beside.videos[id].file for id in ids}
    sources = {id: source for id, source in found.items() if source and source.is_file()}
    if missing := [id for id in ids if id not in sources]:
        raise InputError(
            f"{root}: no one video file was found for {some(missing)}; name the recordings, or "
            "their folder, with --recordings"
        )
    for id, source in sources.items():
        origins.check(id, source)
    return sources


def _cut(
    request: Request,
    dataset: Dataset,
    id: str,
    source: Source,
    stretches: Sequence[Stretch],
    keys: Sequence[Row],
) -> Iterator[tuple[str, Row, list[Row]]]:
    """Write one recording's clips. Yield each one's name, its row of the key, and its contents."""
    log.info("%s", source)
    cutter = Cutter(source, request.show_out_of_body)
    files = "; ".join(str(part.absolute()) for part in parts_of(source))
    earlier = {tuple(row[4:]): str(row[0]).removesuffix(NOT_HIDDEN) for row in keys}
    for stretch in stretches:
        if not (frames := cutter.frames_in(*stretch)):
            raise InputError(f"{source}: ends before its label at {stretch[0]:g} s")
        start, end = cutter.times[[frames.start, frames.stop]].tolist()
        which = frames.start, len(frames), files
        name = earlier.get(which) or f"clip-{secrets.token_hex(5)}"
        name += NOT_HIDDEN if cutter.warning else ""
        hidden = cutter.write(frames, request.out / f"{name}.mp4")
        rows = [
            (track, max(first - start, 0), min(last, end) - start, label, maker)
            for track, first, last, label, maker in _intervals(dataset, id)
            if first < end and last > start
        ]
        rows += [("privacy", *seconds, "hidden", "model") for seconds in hidden]
        if cutter.warning:
            rows.append(("privacy", 0, end - start, cutter.warning, "model"))
        shown: list[Row] = [[name, t, as_written(a), as_written(b), *s] for t, a, b, *s in rows]
        yield name, [name, id, as_written(start), as_written(end), *which], shown


def _intervals(dataset: Dataset, id: str) -> Iterator[tuple[str, float, float, str, str]]:
    for name, track in dataset.videos[id].tracks.items():
        for start, end, k, by_model in track.intervals():
            if k != UNLABELLED:
                maker = "model" if by_model else "person"
                yield name, start, end, dataset.classes.names(name)[k], maker
