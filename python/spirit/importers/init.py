"""The commented config that `spirit init` writes for a user's folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from spirit.config.plugins import file_of, with_file
from spirit.config.schema import IN_TURN, Data
from spirit.config.settings import for_dataset, parse_overrides, refuse_unused
from spirit.data.checks.missing import how_to_label
from spirit.data.checks.rates import check_rate, suitable_rate
from spirit.data.features.files import feature_files
from spirit.data.readers.action_segmentation import has_layout
from spirit.data.recordings import announce, attach_sources, open_labels
from spirit.data.records import Dataset
from spirit.data.sources.layout import recordings, visible
from spirit.data.splits import (
    PARTS,
    SPLIT_KEYS,
    Split,
    cases_in_turn,
    changed_split_keys,
    copy_leaks,
    leaks,
    make_split,
    refuse_ignored_choice,
)
from spirit.errors import InputError, counted, log, some
from spirit.evaluation.tasks import Task, all_tasks, task_named
from spirit.storage.files import write_text

_SHARED = """\
# Train with `spirit train THIS_FILE`. Every key is described in docs/reference/config.md.
task = "{task}"

[data]
{source}# Split: {split}. Videos of one case are on one side.
# To test on each case in turn: spirit train THIS_FILE --set data.split=leave-one-out
{cases}{lists}label_fps = {label_fps}      # labels and predictions per second
{clips}{tolerance}{tables}"""
_CLIPS = """\
size = {size}  # height and width that frames are resized to
clip_len = {clip_len}       # frames that each prediction sees
"""
_TOLERANCE = """\
# A sample may be up to this many seconds early, if a frame there is quicker to decode. With 0,
# each sample is exactly the frame on its second.
tolerance = {seconds:g}
"""
_OVERLAPPING = """
[model]
# Small and frozen, so frames are encoded once and training works without a GPU.
backbone = "facebook/dinov2-small"
frozen_blocks = "all"
# It learns from a few operations, with no epochs. With a GPU and a few dozen, train the backbone
# too: see docs/reference/model.md.
head = "prototypes"
"""
_PHASES = """
[model]
# Small and frozen, so frames are encoded once and training works without a GPU.
backbone = "facebook/dinov2-small"
frozen_blocks = "all"
head = "instruments"  # describes a frame by its grey patches, and by the whole picture

[sequence]
# It learns from a few operations, in seconds. It uses the whole of a recording, and its past alone
# when live. If results are poor, see docs/guides/poor-results.md.
model = "hmm-ensemble"
"""
_ON_FEATURES = """
[sequence]
# With dozens of videos, also try "ms-tcn", which is causal, and "ms-tcn-offline".
model = "{model}"
"""
_NO_CASES = """\
# No cases were given, so each video counts as one. If a patient has several videos, list
# them in a videos.csv with the columns video and case, and run `spirit init` again.
"""


# With fewer cases than this, a test case would take half of what there is to learn from.
MIN_CASES_TO_TEST = 3
_SPLIT_CHOICES = {*PARTS, *SPLIT_KEYS}


def write_starter_config(
    root: Path,
    out: Path,
    format: str = "table",
    task: str | None = None,
    overrides: Sequence[str] = (),
) -> None:
    """Write a commented config that trains on a folder of recordings, or features, and labels.

    Args:
        root: The dataset's folder.
        out: The config to write. It must not exist.
        format: The dataset's layout.
        task: What to learn; by default the first of triplets, phases and events that is labelled.
        overrides: Settings of `[data]`, each as `data.KEY=VALUE`.
    """
    if out.exists():
        raise InputError(f"{out}: exists already. Delete it, or choose another name with --out")
    refuse_unused(overrides, ["data"], "`spirit init`")
    data = _data_settings(root, format, overrides)
    dataset = open_labels(data)
    unlabelled = attach_sources(dataset, data)
    learnt = _task_to_learn(dataset, task)
    dataset = _without_faults_of_other_tracks(dataset, learnt, is_named=bool(task))
    learnt.require(dataset)
    dataset.require_videos(dataset.ids)
    data = _settled(data, dataset, learnt.track)
    if dataset.features and dataset.features.label_fps != data.label_fps:
        # The features must fit the labels at the rate that was chosen, too.
        dataset = open_labels(data).for_tracks([learnt.track])
        attach_sources(dataset, data)
    check_rate(dataset, learnt.track, data.label_fps, is_chosen=True)
    announce(dataset)
    dataset.require_videos(dataset.ids)
    labelled = dataset.labelled_for(learnt.track)
    if without_track := [id for id in dataset.ids if id not in labelled.videos]:
        log.warning(
            "These videos have no %s, and are not used: %s", learnt.name, some(without_track)
        )
    if unlabelled:
        names = some(path.name for path in unlabelled)
        log.warning("These have no labels, and are not used: %s. %s", names, how_to_label(root))
    write_text(out, _config_text(data, labelled, learnt, _split(labelled, data, learnt)))


def _data_settings(root: Path, format: str, overrides: Sequence[str]) -> Data:
    """Return the user's settings, with the features that lie beside the labels if no video does."""
    given = parse_overrides(overrides)
    is_segmentation = format in ("table", "action-segmentation") and has_layout(root)
    found: dict[str, Any] = {}
    if root.is_dir() and "data.features" not in given:
        has_recordings = any(recordings(root))
        folders = [folder for folder in (root, *visible(root)) if feature_files(folder)]
        if is_segmentation and root / "features" in folders:
            found["data.features"] = root / "features"
        elif len(folders) > 1 and not has_recordings:
            raise InputError(
                f"{root}: has features in {some(folders)}. Name the folder to train on with "
                "--set data.features=FOLDER"
            )
        elif folders and not has_recordings:
            found["data.features"] = folders[0]
    has_features = "data.features" in found | given
    if is_segmentation and has_features and "data.format_options.fps" in given:
        # That layout has a row of features for each line of labels.
        found["data.fps"] = given["data.format_options.fps"]
    return for_dataset(root, format, found | given if found else overrides).data


def _task_to_learn(dataset: Dataset, name: str | None) -> Task:
    if name:
        return task_named(name)
    tasks = [task for task in all_tasks() if task.class_names(dataset.classes)]
    if not tasks:
        dataset.require_videos(dataset.ids)
        raise InputError(
            f"{dataset.root}: has no phases, triplets or events, but {some(dataset.classes.tracks)}"
            ". Name the one to learn with --set data.columns.phase=NAME or data.columns.event=NAME"
        )
    if others := " or ".join(f"--task {task.name}" for task in tasks[1:]):
        log.info("The config is for %s. For the other labels, give %s", tasks[0].name, others)
    return tasks[0]


def _without_faults_of_other_tracks(dataset: Dataset, task: Task, is_named: bool) -> Dataset:
    # A track that cannot be read might otherwise have been the first choice.
    earlier = [] if is_named else all_tasks()[: all_tasks().index(task)]
    return dataset.for_tracks([other.track for other in (*earlier, task)])


def _settled(data: Data, dataset: Dataset, track: str) -> Data:
    """Add what the files left open and all decided alike, so that later reads decide nothing."""
    tables: dict[str, Any] = {"columns": {}, "format_options": {}}
    for key, values in dataset.settled.items():
        if len(values) != 1 or None in values:
            continue
        (value,) = values
        table, _, name = key.partition(".")
        if table == "columns":
            value = list(value) if name == "event" else value[0]
        tables[table][name] = value
    settled = {table: tables[table] | getattr(data, table) for table in tables}
    if "label_fps" not in data.model_fields_set:
        settled["label_fps"] = suitable_rate(dataset, track)
    return data.model_copy(update={key: value for key, value in settled.items() if value})


def _split(dataset: Dataset, data: Data, task: Task) -> Split:
    """Follow the user's choice of split, and otherwise learn from as many videos as possible."""
    refuse_ignored_choice(dataset, data, changed_split_keys(data))
    split, chosen = make_split(dataset, data), data.model_fields_set
    listed = [id for ids in split.lists.values() for id in ids]
    if chosen & {*PARTS, "split", "split_file", "held_out"}:
        dataset.require_videos(listed)
    elif not set(listed) <= set(dataset.ids):
        log.warning(
            "The published split also lists %s, which have no labels here, so the config has a "
            "random split. Its scores cannot be compared with published ones",
            some(id for id in listed if id not in dataset.ids),
        )
        split = make_split(dataset, data.model_copy(update={"split": "random"}))
    cases = len(cases_in_turn(dataset, data))
    if cases < MIN_CASES_TO_TEST and not chosen & _SPLIT_CHOICES and not split.official:
        log.warning(
            "With only %s, the config trains on all the labels, and tests on none. To learn how "
            "good the model is, label more cases%s",
            counted(cases, "labelled case"),
            ", or train with --set data.split=leave-one-out" if cases > 1 else "",
        )
        return Split({"train": dataset.ids, "val": [], "test": []}, "all for training", False)
    if found := leaks(dataset, split.lists) + copy_leaks(dataset, split.lists):
        raise InputError(found[0])
    has_epochs = data.features and not task.two_stage
    chose_validation = split.official or chosen & {"val", "val_share", "split_file"}
    if has_epochs or chose_validation or data.train is not None:
        return split
    # The model has no epoch to select, and each video that it sees counts.
    train = sorted(split.lists["train"] + split.lists["val"])
    return replace(split, lists=split.lists | {"train": train, "val": []})


def _tolerance_text(data: Data, dataset: Dataset) -> str:
    """Labels that are timed to the second do not need the very frame on the second.

    Every task gets the same value, so that a study's models share their encoded frames.
    """
    if "tolerance" in data.model_fields_set:
        return _TOLERANCE.format(seconds=data.tolerance)
    has_videos = not data.features and any(video.file for video in dataset.videos.values())
    if has_videos and data.format == "table" and data.fps == data.label_fps == 1:
        # A frame is then still nearer to its own label than to the one before, and a video with
        # one frame a second gives exactly those frames.
        return _TOLERANCE.format(seconds=0.5)
    return ""


def _clips_text(data: Data, task: Task) -> str:
    """Features are given, so no clips are made for them."""
    if data.features:
        return ""
    usual = 1 if task.two_stage else 8
    clip_len = data.clip_len if "clip_len" in data.model_fields_set else usual
    return _CLIPS.format(size=list(data.size), clip_len=clip_len)


def _is_published_fold(data: Data, dataset: Dataset, split: Split) -> bool:
    """Whether the split is, unchanged, one of several folds that come with the dataset."""
    folds = dataset.splits.get(data.split, [])
    as_published = [(fold.name, fold.train, fold.val, fold.test) for fold in folds]
    own = (split.name, *(split.lists[part] for part in PARTS))
    return len(folds) > 1 and own in as_published


def _config_text(data: Data, dataset: Dataset, task: Task, split: Split) -> str:
    lists: dict[str, Any] = split.lists
    in_turn = (data.split in IN_TURN or data.held_out) and data.test is None
    is_fold = _is_published_fold(data, dataset, split)
    # Lists would keep `data.fold` from choosing another fold.
    if in_turn or is_fold or data.split_file:
        scheme = data.model_dump(mode="json", include={*SPLIT_KEYS}, exclude_defaults=True)
        if is_fold:
            scheme |= {"split": data.split, "fold": data.fold}
        lists = scheme | {part: lists[part] for part in PARTS if getattr(data, part) is not None}
    written_apart = {*PARTS, *SPLIT_KEYS, "size", "clip_len", "label_fps", "tolerance"}
    source = data.model_dump(mode="json", exclude=written_apart, exclude_defaults=True)
    file = file_of(data.format)
    source["format"] = with_file(data.format, file.absolute()) if file else data.format
    tables = {key: value for key, value in source.items() if isinstance(value, dict)}
    has_cases = any("case" in video.facts for video in dataset.videos.values())
    text = _SHARED.format(
        task=task.name,
        source=tomli_w.dumps({key: value for key, value in source.items() if key not in tables}),
        tables="\n" + tomli_w.dumps({"data": tables}) if tables else "",
        label_fps=data.label_fps,
        split=data.split if in_turn and not data.held_out else split.name,
        cases="" if has_cases else _NO_CASES,
        tolerance=_tolerance_text(data, dataset),
        lists=tomli_w.dumps(lists),
        clips=_clips_text(data, task),
    )
    if data.features:
        return text + _ON_FEATURES.format(model="hmm-ensemble" if task.is_exclusive else "ms-tcn")
    return text + (_PHASES if task.two_stage else _OVERLAPPING)
