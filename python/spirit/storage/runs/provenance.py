"""What a run was started on, and whether the dataset is still that when the run is resumed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from spirit.config.plugins.registries import OBJECTIVES
from spirit.data.corpus import Corpus, drop_option, without
from spirit.data.labels.classes import from_lists, read_classes, take_order, to_lists
from spirit.data.labels.tracks import UNLABELLED
from spirit.data.recordings import for_each_video
from spirit.data.records import Classes, Video
from spirit.data.sampling import recording_fingerprint
from spirit.data.splits import Split, dataset_ids
from spirit.errors import InputError, log, some
from spirit.evaluation.tasks import all_tasks, task_named
from spirit.models.card import Card, read_card
from spirit.storage.cache import digest
from spirit.storage.runs.folder import Run


def labels_fingerprint(video: Video, classes: Classes, further: Sequence[str] = ()) -> str:
    """Hash what a video's labels say, whichever file and spelling they came from.

    Runs keep these hashes, so the arrays and their order are part of the runs' format.
    """
    if video.is_frame_by_frame:
        video = video.at_rate(None)
    raw_rate, raw_numbers = video.raw or (None, None)
    triplets = video.flags("triplet", len(classes.names("triplet")))
    arrays: list[ArrayLike | None] = [
        video.numbers,
        np.argwhere(triplets) if classes.ontology else None,
        video.ids("phase") if classes.phases else None,
        raw_numbers,
    ]
    if "event" in video.tracks:
        flags = video.flags("event", len(classes.names("event")))
        arrays.append(np.where(video.annotated("event")[:, None], flags, UNLABELLED))
    if "triplet" in video.tracks and not (seen := video.annotated("triplet")).all():
        arrays.append(seen)
    for name in further:
        arrays += [np.argwhere(video.flags(name, len(classes.names(name)))), video.annotated(name)]
    hashes = [
        None if array is None else xxhash.xxh3_128_hexdigest(np.asarray(array, "<i8").tobytes())
        for array in arrays
    ]
    return digest(hashes, video.clock.rate, video.clock.origin, raw_rate)


def describe_dataset(corpus: Corpus, tracks: Sequence[str] | None = None) -> dict[str, Any]:
    """Return the classes, the split, and fingerprints of each video's labels and recording."""
    videos = [video for part in corpus.split.lists for video in corpus.videos(part)]
    classes, fps = corpus.dataset.classes, corpus.config.data.fps
    recordings = for_each_video(
        corpus.dataset, videos, "Reading", lambda video: recording_fingerprint(video, fps)
    )
    corpus.dataset.require_videos(video.id for video in videos)
    further = corpus.config.tracks if tracks is None else tracks
    return {
        "classes": to_lists(classes),
        "split": asdict(corpus.split),
        "labels": {video.id: labels_fingerprint(video, classes, further) for video in videos},
        "recordings": recordings,
    }


def unreadable(run: Run) -> list[str]:
    """Return the videos at which the run last stopped. They may be mended or dropped."""
    return run.about.get("unreadable", [])


def note_unreadable(run: Run, ids: Collection[str]) -> None:
    run.update(unreadable=sorted({*unreadable(run), *ids}))


def check_same_dataset(run: Run, corpus: Corpus, excused: Collection[str] = ()) -> None:
    """Raise, naming each change, unless `corpus` is what the run was started on.

    Its classes then have the run's order.

    Args:
        excused: Videos whose recordings may differ, besides those that the run could not read.
    """
    excused = {*excused, *unreadable(run)}
    if started := _started_classes(run):
        take_order(corpus.dataset, started)
    # Labels are numbered by class, so after a change of classes they would all seem changed.
    changes = list(_class_changes(run, corpus))
    if not changes:
        changes += _split_changes(run, corpus, excused)
        if "dataset" in run.about:
            changes += _video_changes(run, corpus, excused)
        elif not changes:
            changes += _count_changes(run, corpus)
    if changes:
        raise InputError(
            f"{run.folder}: cannot be resumed, since its dataset has changed:\n"
            + "".join(f"- {change}\n" for change in changes)
            + "Put back what it was started on, or start a new run with another --out"
        )


def record_resume(run: Run, corpus: Corpus) -> None:
    """Note in `run.json` which videos were dropped or mended, and the split that is left."""
    now = describe_dataset(corpus)
    started = _started_split(run)
    if "dataset" not in run.about:
        log.warning(
            "%s: was started by a release that kept no fingerprints, so only its split, and any "
            "classes and label counts that it holds, could be compared",
            run.folder,
        )
    before = run.about.get("dataset", now)
    absent = [id for ids in started.lists.values() for id in ids if id not in now["labels"]]
    dropped = sorted({*run.repairs.get("dropped", []), *absent})
    mended = sorted({*run.repairs.get("mended", []), *unreadable(run)} - set(absent))
    split = without(started, absent)
    if restored := sorted({*mended, *dropped} - set(absent)):
        split = Split(split.lists, f"{split.name}, with {some(restored)} mended", split.official)
    dataset = before | {key: before[key] | now[key] for key in ("labels", "recordings")}
    run.update(
        dataset=dataset | {"split": asdict(started)},
        split=asdict(split),
        repairs={"dropped": dropped, "mended": mended} if dropped or mended else {},
        unreadable=[id for id in unreadable(run) if id in absent],
    )


def _started_split(run: Run) -> Split:
    about = run.about
    return Split(**about.get("dataset", about)["split"])


def _any_card(run: Run) -> Card | None:
    path = min(run.folder.glob("[!.]*.safetensors"), default=None)
    return read_card(path) if path else None


def _started_classes(run: Run) -> Classes | None:
    if dataset := run.about.get("dataset"):
        return from_lists(dataset["classes"], run.folder / "run.json")
    # A resume may have rewritten classes.json, so the weights are the better witness.
    if card := _any_card(run):
        return card.classes
    path = run.folder / "classes.json"
    return read_classes(path) if path.exists() else None


def _class_changes(run: Run, corpus: Corpus) -> Iterator[str]:
    if not (before := _started_classes(run)):
        return
    now = corpus.dataset.classes
    tasks = {task.track: task for task in (*all_tasks(), task_named(corpus.config.task))}
    for task in tasks.values():
        # A later release may read a kind of label that the run never had.
        if not task.class_names(before) or not (cause := task.difference(before, now)):
            continue
        old, new = task.class_names(before), task.class_names(now)
        details = [
            f"{what}: {some(map(repr, names))}"
            for what, names in (
                ("gone", [name for name in old if name not in new]),
                ("new", [name for name in new if name not in old]),
            )
            if names
        ]
        yield f"the classes of its {task.name} differ ({'; '.join(details) or cause})"


def _split_changes(run: Run, corpus: Corpus, excused: Collection[str]) -> Iterator[str]:
    dropped = dataset_ids(corpus.dataset, corpus.config.data.drop) + run.repairs.get("dropped", [])
    may_go = {*excused, *dropped}
    for part, before in _started_split(run).lists.items():
        now = corpus.split.lists[part]
        lost = [id for id in before if id not in now and id not in may_go]
        gained = [id for id in now if id not in before]
        if lost:
            yield f"the {part} split has lost {some(lost)} (to leave out: {drop_option(lost)})"
        if gained:
            yield f"the {part} split has gained {some(gained)}"
        elif now != [id for id in before if id in now]:
            yield f"the {part} split lists its videos in another order"


def _video_changes(run: Run, corpus: Corpus, excused: Collection[str]) -> Iterator[str]:
    before, now = run.about["dataset"], describe_dataset(corpus, run.fingerprinted_tracks)

    def changed(key: str) -> list[str]:
        return [id for id, value in now[key].items() if before[key].get(id, value) != value]

    if relabelled := changed("labels"):
        files = dict.fromkeys(corpus.dataset.videos[id].label_file for id in relabelled)
        yield f"the labels of {some(relabelled)} differ, in {some(files, 3)}"
    if replaced := [id for id in changed("recordings") if id not in excused]:
        option = drop_option([*corpus.config.data.drop, *replaced])
        yield f"the recordings of {some(replaced)} differ (to leave out: {option})"


def _count_changes(run: Run, corpus: Corpus) -> Iterator[str]:
    """For a run without fingerprints, compare the frames per class that its weights hold."""
    card = _any_card(run)
    # Weights that were taken over unchanged count another dataset's frames.
    learns = any(OBJECTIVES.find(stage.objective).needs_videos for stage in corpus.config.stages)
    if not (card and card.train_counts and learns):
        return
    started = _started_split(run).lists["train"]
    if not set(started) <= set(corpus.dataset.videos):
        return
    videos = [corpus.dataset.videos[id] for id in started]
    task = task_named(corpus.config.task)
    counts = task.counts(videos, corpus.dataset.classes).tolist()
    names = task.class_names(card.classes)
    differing = [
        f"{name!r} had {before} s and has {now} s"
        for name, before, now in zip(names, card.train_counts, counts, strict=True)
        if before != now
    ]
    if differing:
        yield f"the training labels differ: {some(differing, 3)}"
