"""`spirit clips`: labelled or predicted stretches as videos for others, under neutral names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from spirit.config.names import TRACKS
from spirit.data.labels.classes import name_key
from spirit.data.labels.stretches import Stretch, united
from spirit.data.labels.tracks import UNLABELLED
from spirit.data.recordings import announce
from spirit.data.records import Dataset
from spirit.data.sampling import content_id
from spirit.data.sources.arguments import find_inputs
from spirit.data.sources.joined import Source, source_from
from spirit.data.sources.layout import attach_recordings, is_video
from spirit.errors import InputError, counted, log, some, suggestion
from spirit.evaluation.predictions.spreadsheets import as_written
from spirit.storage.manifest import Origin
from spirit.storage.runner import Runner
from spirit.study.clip_folder import Clip, ClipFolder, Shows
from spirit.study.cutting import Cutter
from spirit.study.sources import read_study, settings_for

PRIVACY = "privacy"
# A clip starts and ends on a frame, so its length may differ from its label's by this many seconds.
_EDGE_SLACK = 0.5


def clips(
    source: Path,
    *,
    out: Path,
    labels: Sequence[str] = (),
    before: float = 0,
    after: float = 0,
    recordings: Sequence[Path] = (),
    key: Path | None = None,
    format: str = "table",
    corrections: Path | None = None,
    join: bool = False,
    show_out_of_body: bool = False,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    echo: Callable[[Path], object] | None = None,
) -> None:
    """Cut labelled or predicted stretches into videos, and add them to a folder.

    Args:
        source: A dataset, its config, a label file, or what `spirit predict` wrote.
        out: The folder for the clips.
        labels: Cut the stretches with these labels. Without any, each recording is one clip.
        before: Start each clip this many seconds earlier.
        after: End each clip this many seconds later.
        recordings: The videos or their folders, if they are not with the labels.
        key: The table that links clips to recordings. By default it is OUT-key.csv.
        format: The layout of the labels.
        corrections: Labels that replace the predictions wherever there are some.
        join: The videos of each folder in `recordings` are one recording.
        show_out_of_body: Do not hide out-of-body frames.
        overrides: Settings for reading the labels, and `data.drop`, each as KEY=VALUE.
        overwrite: Cut finished clips again, and delete unhidden clips of earlier calls.
        echo: Is given the folder, once it holds the clips.

    Raises:
        InputError: The labels or a recording cannot be used. The other recordings are cut first.
    """
    if (before or after) and not labels:
        raise InputError("--before and --after need a --label")
    key = key or out.resolve().with_name(f"{out.resolve().name}-key.csv")
    study = read_study(
        [settings_for(source, format, overrides, "clips")],
        settings_for(corrections, format, overrides, "clips") if corrections else None,
        further=TRACKS if labels else (),
    )
    dataset = study.dataset
    announce(dataset)
    # A fault in one video's labels costs that video its clips, and no other.
    faulty = dict.fromkeys(p.video for p in dataset.problems if p.is_error and p.video)
    dataset.require_videos(faulty if faulty.keys() >= set(dataset.ids) else [])
    wanted = _wanted(dataset, labels, before, after)
    origins = {
        name: origin
        for name, origin in study.origins.items()
        if origin.paths and is_video(Path(origin.paths[0]))
    }
    found = _sources(dataset, list(wanted), origins, recordings, join)
    if not found:
        raise _not_found(source, some(wanted))
    sources = {id: found.get(id, Path(id)) for id in [*wanted, *faulty]}
    is_hidden = not show_out_of_body
    planned: dict[str, list[Clip]] = {}
    written: list[Clip] = []
    with Runner("clips", sources, [out, key.parent], overwrite=overwrite, reads=[source]) as runner:
        folder = ClipFolder(runner, out, key)
        folder.refuse_clips_of(study.dropped)

        def plan(name: str, recording: Source) -> None:
            if name in faulty:
                dataset.require_videos([name])
            if name not in found:
                raise _not_found(source, name)
            if name in origins and origins[name].content != content_id(recording):
                raise InputError(
                    f"{recording}: is not the recording that {source} has as {name}; predict it "
                    "again, or name the right one with --recordings"
                )
            cutter = Cutter(recording, show_out_of_body)
            # Brief stretches may fall on one frame.
            spans = dict.fromkeys(cutter.frames_in(*stretch) for stretch in wanted[name])
            planned[name] = [
                folder.plan(name, recording, frames, cutter.seconds_of(frames), is_hidden)
                for frames in spans
                if frames
            ]

        def cut(name: str, recording: Source) -> None:
            cutter = Cutter(recording, show_out_of_body)
            intervals = list(_intervals(dataset, name))
            for clip in planned[name]:
                rows = list(_labels_in(clip, intervals))
                if (earlier := folder.finished(clip.clip)) is not None:
                    rows += [row for row in earlier if row.track == PRIVACY]
                else:
                    rows += _cut(cutter, clip, folder.path(clip.clip))
                folder.add(
                    clip.clip, rows or [_privacy(0, clip.end - clip.start, "nothing hidden")]
                )
                written.append(clip)
            if not cutter.frames_in(*wanted[name][-1]):
                raise InputError(f"{recording}: ends before its label at {wanted[name][-1][0]:g} s")

        runner.run(plan, quiet=True)
        if is_hidden:
            folder.refuse_unhidden()
        folder.refuse_outdated(
            [earlier for name in planned for earlier in _outdated(folder, dataset, name, labels)]
        )
        folder.begin()
        runner.run(cut, save=folder.save)
        folder.end(is_hidden)
        if written:
            log.info(
                "Wrote %s to %s. Watch %s before you pass the folder on",
                *(counted(len(written), "clip"), out, "it" if len(written) == 1 else "them"),
            )
            if echo:
                echo(out)
            log.info("Their key, which stays with you: %s", key)


def _outdated(folder: ClipFolder, dataset: Dataset, video: str, labels: Sequence[str]) -> list[str]:
    """Return a video's earlier clips in which these labels lie elsewhere than they do now."""

    def stretches(rows: Iterable[Shows]) -> list[Stretch]:
        wanted = (row for row in rows if name_key(row.label) in map(name_key, labels))
        return united((row.start, row.end) for row in wanted)

    def has_grown(clip: Clip, rows: Sequence[Shows]) -> bool:
        """Whether it was cut as exactly one of these labels, which now reaches beyond it."""
        length = clip.end - clip.start
        filling = [row for row in rows if row.end - row.start > length - _EDGE_SLACK]
        filling = [row for row in filling if row.track != PRIVACY]
        if not filling or not all(stretches([row]) for row in filling):
            return False
        around = (s for s in stretches(intervals) if s[0] < clip.end and s[1] > clip.start)
        return any(end - start > length + _EDGE_SLACK for start, end in around)

    intervals = list(_intervals(dataset, video))
    return [
        clip.clip
        for clip, rows in folder.unplanned(video)
        if has_grown(clip, rows)
        or (stretches(rows) and stretches(rows) != stretches(_labels_in(clip, intervals)))
    ]


def _wanted(
    dataset: Dataset, labels: Sequence[str], before: float, after: float
) -> dict[str, list[Stretch]]:
    """Return each video's stretches. Those that meet, with their margins, are one."""
    if not labels:
        return {id: [(0, math.inf)] for id in dataset.ids if id in dataset.videos}
    classes = dataset.classes
    names = {(t, id): name for t in classes.tracks for id, name in enumerate(classes.names(t))}
    chosen = []
    for label in labels:
        if not (found := [at for at, name in names.items() if name_key(name) == name_key(label)]):
            hint = suggestion(label, list(names.values())) or f"; it has {some(names.values(), 12)}"
            raise InputError(f"{dataset.root}: has no label {label!r}{hint}")
        chosen += found
    wanted = {
        video.id: united(
            (max(start - before, 0), end + after)
            for name, id in chosen
            if (track := video.tracks.get(name)) is not None
            for start, end in track.where(track.ids == id).stretches()
        )
        for video in dataset.videos.values()
    }
    if not any(wanted.values()):
        raise InputError(f"{dataset.root}: no video shows {some(labels)}")
    if without := [id for id, stretches in wanted.items() if not stretches]:
        log.info("No %s, and so no clip: %s", " or ".join(labels), some(without))
    return {id: stretches for id, stretches in wanted.items() if stretches}


def _sources(
    dataset: Dataset,
    ids: Sequence[str],
    origins: dict[str, Origin],
    recordings: Sequence[Path],
    join: bool,
) -> dict[str, Source]:
    """Find each video: among `recordings`, or where it was predicted, or beside the labels."""
    root = dataset.root
    if uncut := [id for id in ids if dataset.videos[id].raw]:
        raise InputError(
            f"{root}: the labels of {some(uncut)} count the frames of a shortened video, so no "
            "clip can be cut by them"
        )
    found: dict[str, Source | None] = dict.fromkeys(ids)
    if recordings:
        named = {name_key(id): source for id, source in find_inputs(recordings, join).items()}
        found = {id: named.get(name_key(id)) for id in ids}
    else:
        for id in found.keys() & origins.keys():
            if all(map(Path.is_file, paths := [Path(path) for path in origins[id].paths])):
                found[id] = source_from(paths)
        if not all(found.values()):
            folder = root if root.is_dir() else root.parent
            beside = replace(dataset, root=folder, videos=dict(dataset.videos), problems=[])
            attach_recordings(beside)
            found = {id: found[id] or beside.videos[id].file for id in ids}
    return {id: source for id, source in found.items() if source and source.is_file()}


def _not_found(labels: Path, names: str) -> InputError:
    return InputError(
        f"{labels}: no video file, or more than one, was found for {names}; name the recordings "
        "or their folder with --recordings"
    )


def _cut(cutter: Cutter, clip: Clip, path: Path) -> list[Shows]:
    """Write a clip, and return the rows that say what is hidden in it."""
    hidden = cutter.write(range(clip.first_frame, clip.first_frame + clip.frames), path)
    if warning := cutter.hiding.warning:
        return [_privacy(0, clip.end - clip.start, warning)]
    return [_privacy(start, end, "hidden") for start, end in hidden]


def _privacy(start: float, end: float, text: str) -> Shows:
    return Shows(PRIVACY, as_written(start), as_written(end), text, "model")


def _intervals(dataset: Dataset, id: str) -> Iterator[Shows]:
    """Yield all labels of a recording, in its own time."""
    for name, track in dataset.videos[id].tracks.items():
        names = dataset.classes.names(name)
        for start, end, k, by_model in zip(
            track.starts, track.ends, track.ids, track.by_model, strict=True
        ):
            if k != UNLABELLED:
                yield Shows(
                    name, float(start), float(end), names[k], "model" if by_model else "person"
                )


def _labels_in(clip: Clip, intervals: Sequence[Shows]) -> Iterator[Shows]:
    for row in intervals:
        if row.start < clip.end and row.end > clip.start:
            start, end = max(row.start, clip.start), min(row.end, clip.end)
            yield row._replace(
                start=as_written(start - clip.start), end=as_written(end - clip.start)
            )
