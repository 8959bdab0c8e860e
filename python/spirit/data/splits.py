"""Which videos train, validate and test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spirit.config.mistakes import ignored_notice
from spirit.config.schema import (
    IN_TURN,
    LEAVE_ONE_GROUP_OUT,
    LEAVE_ONE_OUT,
    SPLIT_FACTS,
    SPLIT_KEYS,
    Data,
)
from spirit.data.labels.classes import name_key, tidy
from spirit.data.labels.dates import read_dates
from spirit.data.records import Dataset, Fold
from spirit.data.sources.copies import copies
from spirit.data.sources.layout import without_video_suffix
from spirit.errors import InputError, log, some, suggestion
from spirit.storage.cache import digest
from spirit.storage.files import read_json

PARTS = ("train", "val", "test")
# A split that holds out a centre has a fourth list: test videos of the centres that it trains on.
SEEN = "seen"
# The SPIRIT paper's shares of videos for validation and test (Table 4).
_FIXED_SHARES = {"all-centers": (8 / 40, 10 / 40), "crossval": (6 / 40, 10 / 40)}
_DERIVED = ("random", *SPLIT_FACTS, "chronological", *_FIXED_SHARES)
Lists = dict[str, list[str]]


@dataclass(frozen=True)
class Split:
    """Lists of video ids, how they were made, and whether they are a benchmark's own."""

    lists: Lists
    name: str
    official: bool


def make_split(dataset: Dataset, data: Data) -> Split:
    """Follow the config. A list that it gives replaces that part, and leaves the others."""
    split = _make_split(dataset, data)
    # They are not refused, since a config may inherit them, and a stored one must keep loading.
    without_effect = [f"data.{key}" for key in unused_split_keys(dataset, data)]
    if unused := [key for key in changed_split_keys(data) if key in without_effect]:
        is_listed = all(getattr(data, part) is not None for part in PARTS)
        reason = "data.train, data.val and data.test list the videos"
        log.warning(
            "%s", ignored_notice(unused, reason if is_listed else f"the split is {split.name}")
        )
    return split


def refuse_ignored_choice(dataset: Dataset, data: Data, given: Collection[str]) -> None:
    """Refuse `data.split` or `data.fold`, if it is among the keys `given` and has no effect."""
    unused = unused_split_keys(dataset, data)
    for key in ("split", "fold"):
        if key not in unused or f"data.{key}" not in given:
            continue
        if all(getattr(data, part) is not None for part in PARTS):
            cause = "data.train, data.val and data.test list the videos"
            cure = "remove those three lists from the config"
        elif data.split_file:
            cause, cure = "data.split_file gives the split", "remove data.split_file"
        elif data.split == LEAVE_ONE_OUT or data.held_out is not None:
            other = "data.test" if data.held_out is None else "data.held_out"
            cause, cure = f"{other} gives the test videos", f"remove {other}"
        else:
            cause = "this split has no folds"
            cure = "set data.split to crossval or leave-one-out"
        raise InputError(
            f"data.{key} = {getattr(data, key)} would have no effect, because {cause}. Leave it "
            f"out, or {cure}"
        )


def changed_split_keys(data: Data) -> list[str]:
    """Return those of `SPLIT_KEYS` that are not at their defaults, each as `data.KEY`."""
    changed = (key for key in SPLIT_KEYS if getattr(data, key) != Data.model_fields[key].default)
    return [f"data.{key}" for key in changed]


def unused_split_keys(dataset: Dataset, data: Data) -> list[str]:
    """Return those of `SPLIT_KEYS` that have no effect on this config's split."""
    scheme = dataset.default_split if data.split == "official" else data.split
    if held_out_fact(data):
        used = [
            "split",
            "split_seed",
            "test_share",
            "fold" if data.held_out is None else "held_out",
        ]
    elif all(getattr(data, part) is not None for part in PARTS):
        used = []
    elif data.split_file:
        used = ["split_file", "split_official", "fold"]
    elif data.split == LEAVE_ONE_OUT:
        used = ["split", "fold"] if data.test is None else ["split"]
    elif data.split in dataset.splits:
        used = ["split", "fold"] if len(dataset.splits[data.split]) > 1 else ["split"]
    elif scheme in _FIXED_SHARES:
        used = ["split", "split_seed", "fold"] if scheme == "crossval" else ["split", "split_seed"]
    else:
        used = ["split", "split_seed", "val_share", "test_share"]
    return [key for key in SPLIT_KEYS if key not in used]


def _make_split(dataset: Dataset, data: Data) -> Split:
    given = {
        part: dataset_ids(dataset, ids)
        for part in PARTS
        if (ids := getattr(data, part)) is not None
    }
    if fact := held_out_fact(data):
        return _leave_one_group_out(dataset, data, given, fact)
    if len(given) == len(PARTS):
        folds = (fold for folds in dataset.splits.values() for fold in folds)
        return Split(given, "listed", any(f.official and _lists(f) == given for f in folds))
    if data.split_file:
        split = _from_file(dataset, data, data.split_file)
    elif data.split == LEAVE_ONE_OUT:
        return _leave_one_out(dataset, data, given)
    elif data.split in dataset.splits:
        split = _published(dataset, data)
    else:
        split = _derive(dataset, data)
    if not given:
        return split
    taken = {_case(dataset, id) for ids in given.values() for id in ids}
    known = set(dataset.ids)
    rest = {
        part: [id for id in ids if _case(dataset, id) not in taken and id in known]
        for part, ids in split.lists.items()
    }
    return Split(rest | given, f"{split.name}, with {' and '.join(given)} listed", False)


def with_more_training(dataset: Dataset, split: Split, ids: Sequence[str]) -> Split:
    """Train on these videos too, unless they share a case or a group with held-out ones alone."""

    def groups(id: str) -> set[tuple[str, str]]:
        facts = dataset.videos[id].facts if id in dataset.videos else {}
        return {("case", _case(dataset, id)), *((f, facts[f]) for f in SPLIT_FACTS if f in facts)}

    train = split.lists["train"]
    held_out = {group for ids in split.lists.values() for id in ids for group in groups(id)}
    held_out -= {group for id in train for group in groups(id)}
    more = [id for id in ids if id not in train and not groups(id) & held_out]
    return replace(split, lists=split.lists | {"train": train + more})


def leaks(dataset: Dataset, lists: Lists) -> list[str]:
    """Describe every video and case that is in two parts."""
    found = []
    first: dict[str, tuple[str, str]] = {}
    seen: dict[str, str] = {}
    for part, ids in lists.items():
        for id in ids:
            other, other_part = first.setdefault(_case(dataset, id), (id, part))
            if id in seen:
                where = f"twice in {part}" if seen[id] == part else f"in {seen[id]} and in {part}"
                found.append(f"{id} is {where}; list each video only once")
            elif other_part != part:
                found.append(
                    f"{other} in {other_part} and {id} in {part} show the same case. Put both in "
                    "one list, or the model would be tested on a patient that it has learnt from"
                )
            seen[id] = part
    return found


def copy_leaks(dataset: Dataset, lists: Lists) -> list[str]:
    """Describe every recording that is in two parts under different names."""
    parts = {id: part for part, ids in lists.items() for id in ids if id in dataset.videos}
    return [
        f"{one} in {parts[one]} and {other} in {parts[other]} are the same recording, byte for "
        "byte. Keep one, or give both the same case in videos.csv"
        for one, other in copies(dataset.videos[id] for id in parts)
        if parts[one] != parts[other]
    ]


def official_tests(dataset: Dataset) -> dict[str, list[str]]:
    """Return a benchmark's published test sets, by name."""
    folds = [fold for folds in dataset.splits.values() for fold in folds]
    return {f"test of {fold.name}": fold.test for fold in folds if fold.official and fold.test}


def _lists(fold: Fold) -> Lists:
    return {"train": list(fold.train), "val": list(fold.val), "test": list(fold.test or ())}


def dataset_ids(dataset: Dataset, ids: Sequence[str]) -> list[str]:
    """Return ids as the dataset spells them."""
    known = {name_key(id): id for id in dataset.ids}
    ids = [id if name_key(id) in known else without_video_suffix(id) for id in ids]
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
    named = {part: dataset_ids(dataset, [str(id) for id in lists.get(part, [])]) for part in PARTS}
    name = f"{path.name}, fold {data.fold}" if len(folds) > 1 else path.name
    return Split(named, name, data.split_official)


def _published(dataset: Dataset, data: Data) -> Split:
    folds = dataset.splits[data.split]
    fold = folds[_fold(data, len(folds))] if len(folds) > 1 else folds[0]
    if data.test is None and fold.test is None:
        raise InputError(f"{dataset.root}: {fold.caveat or 'list the test videos in data.test'}")
    if data.test is None and fold.caveat:
        log.warning("%s: %s", dataset.root, fold.caveat)
    return Split(_lists(fold), fold.name, fold.official)


def cases_in_turn(dataset: Dataset, data: Data) -> list[list[str]]:
    """Return the test videos of each fold of `leave-one-out`: a case of `data.train`, or any."""
    held_out = dataset_ids(dataset, [*(data.val or ()), *(data.test or ())])
    taken = {_case(dataset, id) for id in held_out}
    cases = defaultdict(list)
    for id in dataset.ids if data.train is None else dataset_ids(dataset, data.train):
        if data.train is not None or _case(dataset, id) not in taken:
            cases[_case(dataset, id)].append(id)
    return list(cases.values())


def _leave_one_out(dataset: Dataset, data: Data, given: Lists) -> Split:
    """Listed validation videos serve every fold. Listed test videos leave no fold to make."""
    cases = cases_in_turn(dataset, data)
    if "test" in given:
        test, name = given["test"], "listed"
    elif len(cases) < 2:
        raise InputError(
            f"{dataset.root}: leaving out each case needs at least two labelled cases, and there "
            f"is {len(cases)}. Label another one"
        )
    else:
        name = f"{LEAVE_ONE_OUT}, fold {data.fold} of {len(cases)}"
        test = cases.pop(_fold(data, len(cases)))
    train = [id for case in cases for id in case]
    return Split({"train": train, "val": given.get("val", []), "test": test}, name, False)


def held_out_fact(data: Data) -> str | None:
    """Return `centre`, or another of `SPLIT_FACTS`, if the split holds out one of those."""
    if data.held_out is None or data.split in LEAVE_ONE_GROUP_OUT:
        return LEAVE_ONE_GROUP_OUT.get(data.split)
    return data.split if data.split in SPLIT_FACTS else "centre"


def groups_in_turn(dataset: Dataset, data: Data, fact: str) -> dict[str, list[str]]:
    """Return the videos of each centre, or other `fact`, by name: of `data.train`, or any."""
    ids = dataset.ids if data.train is None else dataset_ids(dataset, data.train)
    dataset.require_videos(ids)
    groups = ([id for id in group if id in ids] for group in _groups(dataset, fact, 0))
    named = {dataset.videos[group[0]].facts[fact]: sorted(group) for group in groups if group}
    return dict(sorted(named.items()))


def _leave_one_group_out(dataset: Dataset, data: Data, given: Lists, fact: str) -> Split:
    """Test on one centre. `data.test_share` of the others' cases show how the seen ones score."""
    if "test" in given or data.split_file:
        key = "data.test" if "test" in given else "data.split_file"
        raise InputError(f"The {fact} that is held out gives the test videos, so remove {key}")
    groups = groups_in_turn(dataset, data, fact)
    if len(groups) < 2:
        raise InputError(_too_few(dataset, fact))
    if data.held_out is None:
        name = list(groups)[_fold(data, len(groups))]
    else:
        name = next((n for n in groups if name_key(n) == name_key(data.held_out)), "")
    if not name:
        raise InputError(
            f"data.held_out: no video has the {fact} {data.held_out!r}; there are {some(groups)}"
        )
    test, listed = groups.pop(name), given.get("val", [])
    val = [v.id for v in dataset.require_videos(listed) if v.facts[fact] != name]
    rest = {id for group in groups.values() for id in group} - {*listed}
    cases = [
        [id for id in case if id in rest] for case in _groups(dataset, "random", data.split_seed)
    ]
    cases = [case for case in cases if case]
    seen = _take(cases, data.test_share * len(rest), exact=False)
    train = sorted(id for case in cases for id in case)
    lists = {"train": train, "val": val, "test": test, SEEN: sorted(seen)}
    return Split(lists, f"{fact} {name} held out", False)


def _too_few(dataset: Dataset, fact: str) -> str:
    return (
        f"{dataset.root}: a split by {fact} needs at least two {fact}s, and these videos have one. "
        "Check videos.csv, or choose another data.split"
    )


def require_known_split(dataset: Dataset, name: str) -> None:
    known = list(dict.fromkeys(["official", *dataset.splits, *_DERIVED, *IN_TURN]))
    if name not in known:
        hint = suggestion(name, known) or f"; there are {', '.join(known)}"
        raise InputError(f"data.split: the {dataset.format} format has no split {name!r}{hint}")


def _derive(dataset: Dataset, data: Data) -> Split:
    scheme = dataset.default_split if data.split == "official" else data.split
    require_known_split(dataset, scheme)
    name = f"{scheme}, seed {data.split_seed}"
    val, test = _FIXED_SHARES.get(scheme, (data.val_share, data.test_share))
    groups = _groups(dataset, scheme, data.split_seed)
    total = len(dataset.ids)
    if scheme == "crossval":
        name += f", fold {data.fold}"
        for _ in range(_fold(data, 3)):
            # Each fold tests on the stretch after the one before.
            before = list(groups)
            _take(groups, test * total, exact=False)
            groups += before[: len(before) - len(groups)]
    held_out = _take(groups, test * total, exact=scheme in SPLIT_FACTS)
    if scheme in SPLIT_FACTS:
        if not held_out and test:
            raise InputError(_too_few(dataset, scheme))
        # Validation comes from the training side, so that the test side stays unseen.
        groups = [g for g in _groups(dataset, "random", data.split_seed) if g[0] not in held_out]
    validation = _take(groups, val * total, exact=False)
    train = [id for group in groups for id in group]
    lists = dict(zip(PARTS, map(sorted, (train, validation, held_out)), strict=True))
    return Split(lists, name, False)


def _take(groups: list[list[str]], wanted: float, exact: bool) -> list[str]:
    """Move groups off the front until about `wanted` videos are taken, leaving at least one.

    With `exact`, a group that overshoots is passed over instead of ending the search.
    """
    if not wanted:
        return []
    taken: list[str] = []
    for group in list(groups):
        closer = len(taken) + len(group) / 2 <= wanted
        if len(groups) > 1 and (closer or not (taken or exact)):
            taken += group
            groups.remove(group)
        elif not exact:
            break
    if not taken and len(groups) > 1:
        taken = min(groups, key=len)
        groups.remove(taken)
    return taken


def _groups(dataset: Dataset, scheme: str, seed: int) -> list[list[str]]:
    """Return the videos that must stay together, in the order in which they are held out."""
    facts = {id: dataset.videos[id].facts if id in dataset.videos else {} for id in dataset.ids}
    cases = defaultdict(list)
    for id in dataset.ids:
        cases[_case(dataset, id)].append(id)
    groups = [cases[case] for case in sorted(cases, key=lambda case: digest(seed, name_key(case)))]
    if scheme == "random" or scheme in _FIXED_SHARES:
        # Interleave the centres, so that any stretch holds each in its proportion.
        centres = defaultdict(list)
        for group in groups:
            centres[name_key(facts[group[0]].get("centre", ""))].append(group)
        places = [
            ((k + 0.5) / len(cases_there), centre, group)
            for centre, cases_there in centres.items()
            for k, group in enumerate(cases_there)
        ]
        return [group for *_, group in sorted(places)]
    fact = "date" if scheme == "chronological" else scheme
    dataset.require_videos(id for id in dataset.ids if id not in dataset.videos)
    if unknown := [id for id in facts if fact not in facts[id]]:
        raise InputError(
            f"{dataset.root}: this split needs the {fact} of {some(unknown)}. Give it in a "
            f"videos.csv with the columns video and {fact}"
        )
    if scheme == "chronological":
        dates = read_dates({id: facts[id]["date"] for id in facts})
        return sorted(groups, key=lambda group: min(dates[id] for id in group), reverse=True)
    merged: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        if len(values := {facts[id][fact] for id in group}) > 1:
            raise InputError(
                f"{some(group)} show one case, but differ in {fact}: {some(values)}. Correct their "
                f"case or their {fact} in videos.csv"
            )
        merged[values.pop()] += group
    return [merged[value] for value in sorted(merged, key=lambda v: digest(seed, name_key(v)))]
