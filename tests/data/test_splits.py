import json
import re
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spirit.config.plugins.registries import READERS
from spirit.config.schema import Data
from spirit.data.labels.dates import read_dates
from spirit.data.records import Dataset, Video
from spirit.data.splits import leaks, make_split
from spirit.errors import InputError


def dataset(facts, format="table"):
    reader = READERS.find(format)(None)
    videos = {id: Video(id, Path(), np.arange(1), facts=known) for id, known in facts.items()}
    made = Dataset(Path(), format, videos=videos, default_split=reader.default_split)
    made.splits = reader.splits(made)
    return made


VIEWS = dataset(
    {
        f"v{case}-{view}": {
            "case": str(case),
            "room": str(case % 2),
            "centre": str(case % 3),
            "surgeon": str(case % 7),
            "procedure": str(case % 5),
            "date": f"{case + 1}.03.2024",
        }
        for case in range(25)
        for view in range(1 + case % 3)
    }
)


@given(
    st.sampled_from(["random", "room", "centre", "surgeon", "procedure", "chronological"]),
    st.integers(0, 99),
)
def test_every_video_is_on_one_side_with_its_case(scheme, seed):
    lists = make_split(VIEWS, Data(split=scheme, split_seed=seed)).lists
    assert sorted(id for ids in lists.values() for id in ids) == VIEWS.ids

    def values(fact, *parts):
        return {VIEWS.videos[id].facts[fact] for part in parts for id in lists[part]}

    cases = [set(map(int, values("case", part))) for part in lists]
    assert all(cases) and sum(map(len, cases)) == 25
    if scheme == "chronological":
        assert max(cases[0]) < min(cases[1]) and max(cases[1]) < min(cases[2])
    elif scheme != "random":
        assert not values(scheme, "train", "val") & values(scheme, "test")


def test_derived_multibypass_splits_have_the_papers_sizes_and_are_unofficial():
    videos = dataset(
        {f"C{c}V{v}": {"centre": f"C{c}"} for c in range(1, 5) for v in range(10)}, "multibypass"
    )
    split = make_split(videos, Data(split="all-centers"))
    assert ([len(ids) for ids in split.lists.values()], split.official) == ([22, 8, 10], False)
    assert all(len({id[:2] for id in ids}) == 4 for ids in split.lists.values())


@pytest.mark.parametrize(("format", "size"), [("cholect45", 45), ("cholect50", 50)])
def test_official_folds_test_each_video_once(format, size):
    folds = [make_split(dataset({}, format), Data(split="crossval", fold=k)) for k in range(1, 6)]
    assert len({id for fold in folds for id in fold.lists["test"]}) == size
    assert all(
        fold.official and len(fold.lists["val"]) == 5 and not leaks(dataset({}), fold.lists)
        for fold in folds
    )


def test_a_split_file_from_windows_is_official_only_if_declared():
    content = json.dumps({"folds": [{"train": ["V0-0"], "Test": ["v1-0"]}]}, indent=1)
    Path("s.json").write_text(content, "utf-8-sig", newline="\r\n")
    split = make_split(VIEWS, Data(split_file="s.json"))
    assert (split.lists, split.official) == (
        {"train": ["v0-0"], "val": [], "test": ["v1-0"]},
        False,
    )
    assert make_split(VIEWS, Data(split_file="s.json", split_official=True)).official


def test_two_views_of_a_case_on_two_sides_are_a_leak():
    (leak,) = leaks(VIEWS, {"train": ["v1-0"], "test": ["v1-1"]})
    assert leak.startswith("v1-0 in train and v1-1 in test show the same case")


def test_dates_that_read_two_ways_are_refused():
    with pytest.raises(InputError, match="day or month first"):
        make_split(
            dataset({"a": {"date": "1/2/2024"}, "b": {"date": "2/1/2024"}}),
            Data(split="chronological"),
        )


@pytest.mark.parametrize(
    "text",
    [
        "4 Mar 2024",
        "4 March 2024",
        "March 4, 2024",
        "04-Mar-24",
        "4.3.2024",
        "2024/3/4",
        "20240304",
    ],
)
def test_ways_to_write_a_date(text):
    assert read_dates({"a": text}) == {"a": datetime(2024, 3, 4)}


def test_one_date_settles_the_order_of_day_and_month_for_all():
    assert read_dates({"a": "4/3/2024 9:30", "b": "4/13/24", "c": "2024-03-04T08:00"}) == {
        "a": datetime(2024, 4, 3, 9, 30),
        "b": datetime(2024, 4, 13),
        "c": datetime(2024, 3, 4, 8),
    }


@pytest.mark.parametrize("text", ["March 2024", "4 Mar", "24-03-04", "31/2/2024", "45355", "soon"])
def test_what_is_no_whole_date_is_refused(text):
    with pytest.raises(InputError, match=f"a has the date '{text}'"):
        read_dates({"b": "2024-01-01", "a": text})


@pytest.mark.parametrize(
    ("format", "settings", "unused"),
    [
        ("table", {"split": "random", "fold": 2, "test_share": 0.5}, "data.fold"),
        ("table", {"split_official": True}, "data.split_official"),
        ("table", {"split": "room", "train": [], "val": [], "test": []}, "data.split"),
        ("cholec80", {"val_share": 0.2, "split_seed": 1}, "data.split_seed, data.val_share"),
        ("multibypass", {"test_share": 0.5}, "data.test_share"),
        ("cholect45", {"split": "crossval", "fold": 2}, None),
        ("table", Data(split="random").model_dump(), None),
    ],
)
def test_a_split_key_without_effect_gets_a_notice(format, settings, unused, notices):
    make_split(dataset({id: {} for id in "abcdef"}, format), Data(**settings))
    assert [re.split(" (is|are) ignored", notice)[0] for notice in notices] == (
        [unused] if unused else []
    )


def test_the_challenge_split_at_each_stage_of_the_release(notices):
    released = [f"C1V{k}" for k in (1, 3, 4, 5, 6, 7)]
    released += [f"C2V{k}" for k in (1, 2, 3, 4, 5, 6, 10, 11, 12, 14)]
    public = [f"C1V{k}" for k in range(20, 24)] + [f"C2V{k}" for k in range(20, 25)]
    hidden = [f"C{centre}V{k}" for centre in (1, 3, 4) for k in range(30, 35)]

    def split(ids, **lists):
        videos = dataset({id: {} for id in ids}, "multibypass")
        made = make_split(videos, Data(split="challenge", **lists))
        assert sorted(made.lists["train"] + made.lists["val"]) == sorted(released)
        return made.lists["test"], made.official

    assert split(released + public) == (public, True)
    assert split(released + public + hidden, test=public)[0] == public
    assert not notices
    assert split(released) == ([], False)
    assert "C2V5 and C2V6, which also select the epoch" in notices[0]
    with pytest.raises(InputError, match=r"has 14 videos .* data\.test"):
        split(released + public + hidden)


def test_the_published_lists_are_cammas(real_data):
    published = json.loads((real_data / "ontologies/splits.json").read_text())
    splits = dataset({}, "cholect50").splits

    def numbers(ids):
        return [int(id.removeprefix("VID")) for id in ids]

    (fold,) = splits["official"]
    assert [numbers(fold.train), numbers(fold.val), numbers(fold.test)] == list(
        published["cholect50"].values()
    )
    tests = [numbers(fold.test) for fold in splits["crossval"]]
    assert [test[:-1] for test in tests] == published["cholect45-folds"]
    assert [test[-1] for test in tests] == published["cholect50-folds-add"]


def test_a_split_that_the_format_lacks_is_refused():
    with pytest.raises(InputError, match="the table format has no split 'challenge'"):
        make_split(VIEWS, Data(split="challenge"))
