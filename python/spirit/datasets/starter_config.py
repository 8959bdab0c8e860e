"""The commented config that `spirit init` writes for a user's folder."""

from __future__ import annotations

import tomli_w

from spirit.config.schema import LEAVE_ONE_OUT, Data
from spirit.datasets.recordings import open_dataset
from spirit.datasets.splits import PARTS, SPLIT_KEYS, leaks, make_split
from spirit.errors import InputError
from spirit.plugins import file_of, with_file
from spirit.tasks import task_named, tasks_of

_SHARED = """\
# Train with `spirit train THIS_FILE`. Every key is described in docs/config.md.
task = "{task}"

[data]
{source}# Split: {split}. Videos of one case are on one side.
# To test on each case in turn: spirit train THIS_FILE --set data.split=leave-one-out
{cases}{lists}size = {size}  # height and width that frames are resized to
clip_len = {clip_len}       # frames that each prediction sees, one per second
{tables}
[model]
# Small and frozen, so frames are encoded once and training works without a GPU.
# With a GPU and a few dozen videos, try frozen_blocks = 8 and augment = "randaugment".
backbone = "facebook/dinov2-small"
frozen_blocks = "all"
{head}
[train]
epochs = 15
lr = 5e-4
# backbone_lr = 2e-5  # for blocks that are not frozen
augment = "none"
select = "{select}"  # which epoch's weights are kept
"""
_TEXT = 'text = "learned"  # or a text encoder, such as "sentence-transformers/all-MiniLM-L6-v2"\n'
_CLASS_TOKEN = "class_token = true  # describes a frame better than the mean of its patches\n"
_HEAD_SETTINGS = {"spirit": _TEXT, "clip": _CLASS_TOKEN}
_SEQUENCE = """
[sequence]
# "hmm" works live. "hmm-offline" sees the whole video, and is the better for recordings. Both
# learn from a few operations. With dozens, also try "unigru", "tcn", "bigru" or "transformer".
# If results are poor, see docs/poor-results.md.
model = "hmm"
"""
_NO_CASES = """\
# No cases were given, so each video counts as one. If a patient has several videos, list
# them in a videos.csv with the columns video and case, and run `spirit init` again.
"""


def starter_config(data: Data, name: str | None) -> str:
    dataset = open_dataset(data)
    dataset.require_videos(dataset.ids)
    task = task_named(name) if name else tasks_of(dataset.classes)[0]
    task.require(dataset)
    split = make_split(dataset, data)
    listed = [id for ids in split.lists.values() for id in ids]
    if data.model_fields_set & {*PARTS, "split", "split_file"}:
        dataset.require_videos(listed)
    elif not set(listed) <= set(dataset.ids):
        # Part of a benchmark cannot have its official split.
        split = make_split(dataset, data.model_copy(update={"split": "random"}))
    if found := leaks(dataset, split.lists):
        raise InputError(found[0])
    chose_val = split.official or data.model_fields_set & {"val", "val_share", "split_file"}
    lists = split.lists
    if task.two_stage and not chose_val and data.train is None:
        # The hidden Markov model has no epoch to select, and each video that it sees counts.
        lists = lists | {"train": sorted(lists["train"] + lists["val"]), "val": []}
    in_turn = data.split == LEAVE_ONE_OUT and data.test is None
    if in_turn:
        lists = {part: lists[part] for part in PARTS if getattr(data, part) is not None}
    if file := file_of(data.format):
        data = data.model_copy(update={"format": with_file(data.format, file.absolute())})
    written = {*PARTS, *SPLIT_KEYS, "size", "clip_len"}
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
        split=LEAVE_ONE_OUT if in_turn else split.name,
        cases="" if has_cases else _NO_CASES,
        lists=tomli_w.dumps({"split": LEAVE_ONE_OUT} | lists if in_turn else lists),
        clip_len=data.clip_len if "clip_len" in data.model_fields_set else clip_len,
        head=_HEAD_SETTINGS.get(task.head_for("spirit"), ""),
        select="val" if lists.get("val") else "last",
    )
    return text + _SEQUENCE if task.two_stage else text
