"""The commented config that `spirit init` writes for a user's folder."""

from __future__ import annotations

from typing import Any

import tomli_w

from spirit.config.plugins import file_of, with_file
from spirit.config.schema import IN_TURN, Data
from spirit.data.features import feature_files
from spirit.data.layout import recordings, visible
from spirit.data.rates import check_rate, suitable_rate
from spirit.data.recordings import announce, attach_sources, open_labels
from spirit.data.records import Dataset
from spirit.data.splits import PARTS, SPLIT_KEYS, copy_leaks, leaks, make_split
from spirit.errors import InputError, log, some
from spirit.evaluation.tasks import all_tasks, task_named

_SHARED = """\
# Train with `spirit train THIS_FILE`. Every key is described in docs/reference/config.md.
task = "{task}"

[data]
{source}# Split: {split}. Videos of one case are on one side.
# To test on each case in turn: spirit train THIS_FILE --set data.split=leave-one-out
{cases}{lists}size = {size}  # height and width that frames are resized to
label_fps = {label_fps}      # labels and predictions per second
clip_len = {clip_len}       # frames that each prediction sees
{tables}"""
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


def _settled(data: Data, dataset: Dataset, track: str) -> Data:
    """Add what the files left open and all decided alike, so that later reads decide nothing."""
    tables: dict[str, Any] = {"columns": {}, "format_options": {}}
    for key, values in dataset.settled.items():
        table, _, name = key.partition(".")
        if len(values) == 1 and (value := next(iter(values))) is not None:
            is_columns = isinstance(value, tuple)
            tables[table][name] = (
                (list(value) if name == "event" else value[0]) if is_columns else value
            )
    settled = {table: tables[table] | getattr(data, table) for table in tables}
    if "label_fps" not in data.model_fields_set and not data.features:
        settled["label_fps"] = suitable_rate(dataset, track)
    return data.model_copy(update={key: value for key, value in settled.items() if value})


def _with_features(data: Data, dataset: Dataset) -> Data:
    """Where there is no recording, take the features that lie beside the labels."""
    if data.features or any(recordings(dataset.root)):
        return data
    folders = [folder for folder in (dataset.root, *visible(dataset.root)) if feature_files(folder)]
    if len(folders) > 1:
        raise InputError(
            f"{some(folders)}: hold features; name one with --set data.features=FOLDER"
        )
    return data.model_copy(update={"features": folders[0]}) if folders else data


def starter_config(data: Data, name: str | None) -> str:
    dataset = open_labels(data)
    data = _with_features(data, dataset)
    attach_sources(dataset, data)
    tasks = (
        [task_named(name)] if name else [t for t in all_tasks() if t.class_names(dataset.classes)]
    )
    if not tasks:
        dataset.require_videos(dataset.ids)
        tracks = some(dataset.classes.tracks)
        raise InputError(
            f"{dataset.root}: has no phases, triplets or events, but {tracks}. Name one "
            "to learn with --set data.columns.phase=NAME or data.columns.event=NAME"
        )
    task, others = tasks[0], [other.name for other in tasks[1:]]
    # A track that cannot be read might have been the first choice.
    dataset = dataset.for_tracks(
        [task.track] if name else [t.track for t in all_tasks()[: all_tasks().index(task) + 1]]
    )
    task.require(dataset)
    data = _settled(data, dataset, task.track)
    check_rate(dataset, task.track, data.label_fps, is_chosen=True)
    announce(dataset)
    dataset.require_videos(dataset.ids)
    labelled = dataset.labelled_for(task.track)
    unlabelled = [id for id in dataset.ids if id not in labelled.videos]
    if unlabelled:
        log.warning("%s: have no %s, and are not used", some(unlabelled), task.name)
    if others:
        log.info("The config is for %s. For %s, give --task", task.name, " or ".join(others))
    dataset = labelled
    split = make_split(dataset, data)
    listed = [id for ids in split.lists.values() for id in ids]
    if data.model_fields_set & {*PARTS, "split", "split_file", "held_out"}:
        dataset.require_videos(listed)
    elif not set(listed) <= set(dataset.ids):
        # Part of a benchmark cannot have its official split.
        split = make_split(dataset, data.model_copy(update={"split": "random"}))
    if found := leaks(dataset, split.lists) + copy_leaks(dataset, split.lists):
        raise InputError(found[0])
    chose_val = split.official or data.model_fields_set & {"val", "val_share", "split_file"}
    lists = split.lists
    has_epochs = data.features and not task.two_stage
    if not (has_epochs or chose_val) and data.train is None:
        # The model has no epoch to select, and each video that it sees counts.
        lists = lists | {"train": sorted(lists["train"] + lists["val"]), "val": []}
    in_turn = (data.split in IN_TURN or data.held_out) and data.test is None
    scheme = data.model_dump(mode="json", include={*SPLIT_KEYS}, exclude_defaults=True)
    if in_turn:
        lists = {part: lists[part] for part in PARTS if getattr(data, part) is not None}
    if file := file_of(data.format):
        data = data.model_copy(update={"format": with_file(data.format, file.absolute())})
    written = {*PARTS, *SPLIT_KEYS, "size", "clip_len", "label_fps"}
    source = data.model_dump(mode="json", exclude=written, exclude_defaults=True)
    source["format"] = data.format
    tables = {
        key: source.pop(key) for key, value in list(source.items()) if isinstance(value, dict)
    }
    clip_len = 1 if task.two_stage else 8
    has_cases = any("case" in video.facts for video in dataset.videos.values())
    text = _SHARED.format(
        task=task.name,
        source=tomli_w.dumps(source),
        tables="\n" + tomli_w.dumps({"data": tables}) if tables else "",
        size=list(data.size),
        label_fps=data.label_fps,
        split=data.split if in_turn and not data.held_out else split.name,
        cases="" if has_cases else _NO_CASES,
        lists=tomli_w.dumps(scheme | lists if in_turn else lists),
        clip_len=data.clip_len if "clip_len" in data.model_fields_set else clip_len,
    )
    if data.features:
        return text + _ON_FEATURES.format(model="hmm-ensemble" if task.is_exclusive else "ms-tcn")
    return text + (_PHASES if task.two_stage else _OVERLAPPING)
