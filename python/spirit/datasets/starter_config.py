"""The commented config that `spirit init` writes for a user's folder."""

from __future__ import annotations

import tomli_w

from spirit.config.schema import Data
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
{cases}{lists}size = {size}  # height and width that frames are resized to
clip_len = {clip_len}       # frames that each prediction sees, one per second
{tables}
[model]
# Small and frozen, so frames are encoded once and training works without a GPU.
# With a GPU and a few dozen videos, try frozen_blocks = 8 and augment = "randaugment".
backbone = "facebook/dinov2-small"
frozen_blocks = "all"
{text}
[train]
epochs = 15
lr = 5e-4
# backbone_lr = 2e-5  # for blocks that are not frozen
augment = "none"
select = "{select}"  # which epoch's weights are kept
"""
_TEXT = 'text = "learned"  # or a text encoder, such as "sentence-transformers/all-MiniLM-L6-v2"\n'
_SEQUENCE = """
[sequence]
model = "unigru"  # works live, as does "tcn"; "bigru" and "transformer" see the whole video
epochs = 50
"""
_NO_CASES = """\
# No cases were given, so each video counts as one. If a patient has several videos, list
# them in a videos.csv with the columns video and case, and run `spirit init` again.
"""


def starter_config(data: Data, name: str | None) -> str:
    dataset = open_dataset(data)
    dataset.sound(dataset.ids)
    task = task_named(name) if name else tasks_of(dataset.classes)[0]
    task.require(dataset)
    split = make_split(dataset, data)
    listed = [id for ids in split.lists.values() for id in ids]
    if data.model_fields_set & {*PARTS, "split", "split_file"}:
        dataset.sound(listed)
    elif not set(listed) <= set(dataset.ids):
        # Part of a benchmark cannot have its official split.
        split = make_split(dataset, data.model_copy(update={"split": "random"}))
    if found := leaks(dataset, split.lists):
        raise InputError(found[0])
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
        split=split.name,
        cases="" if has_cases else _NO_CASES,
        lists=tomli_w.dumps(split.lists),
        clip_len=data.clip_len if "clip_len" in data.model_fields_set else clip_len,
        text=_TEXT if task.head_for("spirit") == "spirit" else "",
        select="val" if split.lists["val"] else "last",
    )
    return text + _SEQUENCE if task.two_stage else text
