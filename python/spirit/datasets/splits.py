"""Which videos train, validate and test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spirit.cache import digest
from spirit.config.schema import Data
from spirit.datasets.classes import name_key, published_splits, tidy
from spirit.datasets.dates import read_dates
from spirit.datasets.records import Dataset
from spirit.errors import InputError, log, some
from spirit.files import read_json

PARTS = ("train", "val", "test")
_BY_FACT = ("centre", "room", "surgeon", "procedure")
_KEYS = ("split", "split_file", "split_official", "fold", "split_seed", "val_share", "test_share")
Lists = dict[str, list[str]]


@dataclass(frozen=True)
class Split:
    """Lists of video ids, how they were made, and whether they are a benchmark's own."""

    lists: Lists
    name: str
    official: bool


def make_split(dataset: Dataset, data: Data) -> Split:
    """Follow the config. A list that it gives replaces that part, and leaves the others."""
    given = {
        part: spelt(dataset, ids) for part in PARTS if (ids := getattr(data, part)) is not None
    }
    if len(given) == len(PARTS):
        _notice_unused(data, "the listed videos")
        return Split(given, "listed", official_lists(dataset.format) == given)
    split = (
        _from_file(dataset, data, data.split_file) if data.split_file else _derive(dataset, data)
    )
    if not given:
        return split
    taken = {_case(dataset, id) for ids in given.values() for id in ids}
    known = set(dataset.ids)
    rest = {
        part: [id for id in ids if _case(dataset, id) not in taken and id in known]
        for part, ids in split.lists.items()
    }
    return Split(rest | given, f"{split.name}, with {' and '.join(given)} listed", False)


def _notice_unused(data: Data, split: str, *used: str) -> None:
    """Name the keys that were changed from their defaults to no effect.

    They are not refused, since a config may inherit them, and a stored one must keep loading.
    """
    changed = [key for key in _KEYS if getattr(data, key) != Data.model_fields[key].default]
    if unused := [f"data.{key}" for key in changed if key not in used]:
        log.warning("%s: not used, since the split is %s", ", ".join(unused), split)


def leaks(dataset: Dataset, lists: Lists) -> list[str]:
    """Describe every video, and every case, that is in two parts."""
    found = []
    first: dict[str, tuple[str, str]] = {}
    seen: dict[str, str] = {}
    for part, ids in lists.items():
        for id in ids:
            other, other_part = first.setdefault(_case(dataset, id), (id, part))
            if id in seen:
                where = f"twice in {part}" if seen[id] == part else f"in {seen[id]} and in {part}"
                found.append(f"{id} is {where}; a video may be in one split only")
            elif other_part != part:
                found.append(f"{other} in {other_part} and {id} in {part} show the same case")
            seen[id] = part
    return found


def official_lists(format: str) -> Lists | None:
    """Return a benchmark's fixed split, if it has published one."""
    if format == "cholect50":
        return {part: _cholec_ids(published_splits()["cholect50"][part]) for part in PARTS}
    if format == "cholec80":
        ids = [f"video{k:02}" for k in range(1, 81)]
        return {"train": ids[:40], "val": [], "test": ids[40:]}
    return None


def official_tests(format: str) -> dict[str, list[str]]:
    """Return a benchmark's published test sets, by name."""
    splits = [Split(lists, format, True)] if (lists := official_lists(format)) else []
    if format in ("cholect45", "cholect50"):
        splits += [_cholec_fold(format, Data(fold=fold)) for fold in range(1, 6)]
    return {f"test of {split.name}": split.lists["test"] for split in splits}


def _cholec_ids(numbers: Sequence[int]) -> list[str]:
    return [f"VID{number:02}" for number in numbers]


def spelt(dataset: Dataset, ids: Sequence[str]) -> list[str]:
    """Return ids as the dataset spells them."""
    known = {name_key(id): id for id in dataset.ids}
    return [id if id in dataset.videos else known.get(name_key(id), tidy(id)) for id in ids]


def _case(dataset: Dataset, id: str) -> str:
    case = dataset.videos[id].facts.get("case") if id in dataset.videos else None
    return f"case {case}" if case else f"video {id}"


def _fold(data: Data, count: int) -> int:
    if data.fold > count:
        raise InputError(f"data.fold is {data.fold}, but the split has only {count}")
    return data.fold - 1


def _from_file(dataset: Dataset, data: Data, path: Path) -> Split:
    content = read_json(path, limit_mb=16)
    folds = content.get("folds", [content])
    lists = folds[_fold(data, len(folds))] if isinstance(folds, list) else None
    if not isinstance(lists, dict) or not lists:
        raise InputError(f"{path}: must hold lists named train, val and test, or folds of those")
    lists = {name_key(part): ids for part, ids in lists.items()}
    for part, ids in lists.items():
        if part not in PARTS:
            raise InputError(f"{path}: has {part!r:.40}; the lists are train, val and test")
        if not isinstance(ids, list) or not all(isinstance(id, str | int) for id in ids):
            raise InputError(f"{path}: {part} must be a list of video ids")
    _notice_unused(data, f"in {path.name}", "split_file", "split_official", "fold")
    named = {part: spelt(dataset, [str(id) for id in lists.get(part, [])]) for part in PARTS}
    name = f"{path.name}, fold {data.fold}" if len(folds) > 1 else path.name
    return Split(named, name, data.split_official)


def _derive(dataset: Dataset, data: Data) -> Split:
    scheme, format = data.split, dataset.format
    if scheme == "official" and (lists := official_lists(format)):
        _notice_unused(data, "the official one")
        return Split(lists, format, True)
    if scheme in ("official", "crossval") and format in ("cholect45", "cholect50"):
        _notice_unused(data, "an official fold", "split", "fold")
        return _cholec_fold(format, data)
    if scheme == "challenge":
        _notice_unused(data, "the challenge's", "split")
        return _challenge(dataset, data)
    if scheme == "official":
        scheme = "all-centers" if format == "multibypass" else "random"
    seeded = f"{scheme}, seed {data.split_seed}"
    shares = {"all-centers": (8 / 40, 10 / 40), "crossval": (6 / 40, 10 / 40)}
    val, test = shares.get(scheme, (data.val_share, data.test_share))
    used = ["split", "split_seed"]
    if scheme == "crossval":
        used.append("fold")
    if scheme not in shares:
        used += ["val_share", "test_share"]
    _notice_unused(data, scheme, *used)
    skip = 0
    if scheme == "crossval":
        skip, seeded = _fold(data, 3), f"{seeded}, fold {data.fold}"
    groups = _groups(dataset, scheme, data.split_seed)
    total = len(dataset.ids)
    for _ in range(skip):
        # Each fold tests on the stretch after the one before.
        before = list(groups)
        _take(groups, test * total, exact=False)
        groups += before[: len(before) - len(groups)]
    held_out = _take(groups, test * total, exact=scheme in _BY_FACT)
    if scheme in _BY_FACT:
        if not held_out and test:
            raise InputError(f"{dataset.root}: a split by {scheme} needs at least two of them")
        # Validation comes from the training side, so that the test side stays unseen.
        groups = [g for g in _groups(dataset, "random", data.split_seed) if g[0] not in held_out]
    validation = _take(groups, val * total, exact=False)
    train = [id for group in groups for id in group]
    lists = dict(zip(PARTS, map(sorted, (train, validation, held_out)), strict=True))
    return Split(lists, seeded, False)


def _take(groups: list[list[str]], wanted: float, exact: bool) -> list[str]:
    """Move groups off the front until about `wanted` videos are taken, leaving at least one.

    With `exact`, a group that overshoots is passed over instead of ending the search.
    """
    taken: list[str] = []
    for group in list(groups) if wanted else []:
        closer = len(taken) + len(group) / 2 <= wanted
        if len(groups) > 1 and (closer or not (taken or exact)):
            taken += group
            groups.remove(group)
        elif not exact:
            break
    if wanted and not taken and len(groups) > 1:
        groups.remove(taken := min(groups, key=len))
    return taken


def _groups(dataset: Dataset, scheme: str, seed: int) -> list[list[str]]:
    """Return the videos that must stay together, in the order in which they are held out."""
    facts = {id: dataset.videos[id].facts if id in dataset.videos else {} for id in dataset.ids}
    cases = defaultdict(list)
    for id in dataset.ids:
        cases[_case(dataset, id)].append(id)
    groups = [cases[case] for case in sorted(cases, key=lambda case: digest(seed, name_key(case)))]
    if scheme in ("random", "all-centers", "crossval"):
        # Interleave the centres, so that any stretch holds each in its proportion.
        centres = defaultdict(list)
        for group in groups:
            centres[name_key(facts[group[0]].get("centre", ""))].append(group)
        places = [
            ((k + 0.5) / len(own), centre, group)
            for centre, own in centres.items()
            for k, group in enumerate(own)
        ]
        return [group for *_, group in sorted(places)]
    fact = "date" if scheme == "chronological" else scheme
    dataset.sound(id for id in dataset.ids if id not in dataset.videos)
    if lacking := [id for id in facts if fact not in facts[id]]:
        raise InputError(f"{dataset.root}: this split needs the {fact} of {some(lacking)}")
    if scheme == "chronological":
        dates = read_dates({id: facts[id]["date"] for id in facts})
        return sorted(groups, key=lambda group: min(dates[id] for id in group), reverse=True)
    merged: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        if len(values := {facts[id][fact] for id in group}) > 1:
            raise InputError(f"{some(group)} show one case, but differ in {fact}: {some(values)}")
        merged[values.pop()] += group
    return [merged[value] for value in sorted(merged, key=lambda v: digest(seed, name_key(v)))]


def _cholec_fold(format: str, data: Data) -> Split:
    folds = published_splits()["cholect45-folds"]
    if format == "cholect50":
        extra = published_splits()["cholect50-folds-add"]
        folds = [[*fold, video] for fold, video in zip(folds, extra, strict=True)]
    fold = _fold(data, len(folds))
    rest = _cholec_ids([video for k, own in enumerate(folds) if k != fold for video in own])
    lists = {"train": rest[:-5], "val": rest[-5:], "test": _cholec_ids(folds[fold])}
    return Split(lists, f"{format} cross-validation, fold {data.fold}", True)


def _challenge(dataset: Dataset, data: Data) -> Split:
    """Train and validate on the 16 released videos, and test on the 9 public test videos.

    Those come from C1 and C2. The hidden test set has 5 videos each from C1, C3 and C4.
    """
    kit = published_splits()["multibypass-t40-starter-kit"]
    train, val = kit["train"], kit["val"] + kit["test"]
    test = [id for id in dataset.ids if id[:3] in ("C1V", "C2V") and id not in train + val]
    if len(test) > 9 and data.test is None:
        raise InputError(
            f"{dataset.root}: has {len(test)} videos of C1 and C2 beside the challenge's 16 "
            "training videos. Its public test set is 9 of them and the rest of C1 is hidden, but "
            f"their ids are not published. List the test videos in data.test: {some(test, 20)}"
        )
    if not test and data.test is None:
        log.warning(
            "%s: has none of the challenge's 9 public test videos. The score will come from %s, "
            "which also select the epoch, so it is no held-out result",
            *(dataset.root, " and ".join(val)),
        )
    name = "challenge" if len(test) >= 9 else f"challenge, with {len(test)} of its 9 test videos"
    return Split({"train": train, "val": val, "test": test}, name, len(test) == 9)
