"""Each thing is said once, and nothing is passed over in silence."""

import json
from pathlib import Path

import pytest
from command import invoke, refused, sets
from footage import write_folder


def check(*rows, header="video,start,end,phase", options=()):
    """Return the errors and the warnings of `spirit data check`."""
    Path("labels.csv").write_text("\n".join([header, *rows]))
    lines = invoke("data", "check", ".", "--format", "table", *options).stdout.splitlines()
    return [[line for line in lines if line.startswith(kind)] for kind in ("error", "warning")]


@pytest.fixture
def videos():
    for k, id in enumerate("ab"):
        write_folder(Path(id), range(3), first=10 * k)


def test_a_misspelt_class_on_many_rows(videos):
    Path("classes.json").write_text('{"phases": ["dissection"]}')
    (error,), _ = check(*(f"{id},{k},{k + 1},disection" for id in "ab" for k in range(3)))
    assert "'disection' (2 intervals, from labels.csv row 2; did you mean dissection?)" in error


def test_2000_unknown_names(videos):
    Path("classes.json").write_text(json.dumps({"events": [f"known {k}" for k in range(2000)]}))
    (error,), _ = check(
        *(f"a,0,1,unknown {k}" for k in range(2000)), header="video,start,end,event"
    )
    assert "'unknown 0'" in error and "and 1,992 more. Correct" in error


def test_101_missing_videos():
    (error,), _ = check(*(f"op{k:03},0,1,cut" for k in range(101)))
    assert "has labels for op000, but neither" in error and "100 more: op001, op002" in error
    assert refused("init", ".").count("but neither") == 1


def test_different_faults_stay_apart(videos):
    rows = [f"a,0,{k} laps,cut" for k in range(50)] + [f"b,{k + 9},2,cut" for k in range(50)]
    unread, backwards = check(*rows)[0]
    assert "row 2 has end '0 laps'" in unread and "49 more: row 3, row 4" in unread
    assert "row 52 ends at 2" in backwards


def test_a_column_that_is_not_read_is_named(videos):
    errors, warnings = check("a,0,3,cut,clip", "b,0,3,cut,", header="video,start,end,phase,Hand")
    assert not errors and "Hand" in warnings[0]


@pytest.mark.parametrize("total", ["Total,,6,", "TOTAL:,0,6,", ",Total,6,", "Grand Total,,,2"])
def test_a_total_is_no_video(videos, total):
    errors, warnings = check("a,0,3,cut", "b,0,3,cut", total)
    assert not errors and "row 4 is taken as a total" in warnings[0]


def test_a_video_may_be_named_total():
    write_folder(Path("total"), range(3))
    assert check("Total,0,3,cut") == [[], []]


def test_an_option_of_another_format_gets_a_notice():
    Path("video01-phase.txt").write_text("0\t0\n")
    Path("c.json").write_text('{"phases": ["a"]}')
    options = sets("data.steps=true", "data.classes=c.json")
    said = invoke("data", "check", ".", "--format", "cholec80", *options).stderr
    assert "data.steps is ignored" in said and "data.classes is ignored" in said
