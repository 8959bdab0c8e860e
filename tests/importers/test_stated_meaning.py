"""What a file says about its units and its rows is used. Where it says nothing, we ask."""

import json
import random
from datetime import time

import openpyxl
import pytest
from command import invoke, refused, sets, spirit
from footage import write
from labelled import printed, write_files
from test_label_files import BORIS_8, boxes, cvat, elan, ranges, studio, tier

PHASES = "video,start,end,phase\nop,0,2,open"


def rows(table, *settings):
    write_files({"op.csv": table})
    return [row.removeprefix("op,") for row in printed(".", *sets(*settings))]


def question(table, *settings):
    write_files({"op.csv": table})
    return refused("data", "labels", ".", *sets(*settings))


@pytest.mark.parametrize(
    ("header", "cell", "seconds"),
    [
        ("Start (hh:mm),End (hh:mm)", "1:30", 5400),
        ("start [h:mm],end", "1:30", 5400),
        ("start_hhmm,end_hhmm", "1:30:20", 5420),
        ("Start (h),End (h)", "1.5", 5400),
        ("Start (mm:ss),End (mm:ss)", "1:30", 90),
        ("Start (min:s),End (min:s)", "1:30", 90),
        ("Start (hh:mm:ss),End (hh:mm:ss)", "1:30", 90),
        ("Start time in minutes,End time in minutes", "1.5", 90),
        ("start_min,Duration (s)", "90", 90),
        ("Start (milliseconds),End (milliseconds)", "1500", 1.5),
        ("Start (µs),End (µs)", "1500000", 1.5),
        ("Times in minutes\nstart,end", "2", 120),
        ("All times are in minutes from the start of the video\nstart,end", "2", 120),
        ("Time format: hh:mm\nstart,end", "1:30", 5400),
        ("Times in minutes and seconds\nstart,end", "1:30", 90),
        ("Operating time in minutes: 10\nstart,end", "90", 90),
        ("Length (min),45\nstart,end", "90", 90),
        ("Durations are in minutes\nstart,duration", "2", 120),
        ("Times are in seconds; durations in minutes\nstart,end", "90", 90),
        ("The video lasts 45 min\nstart,end", "90", 90),
        ("start,end", "2 min", 120),
    ],
)
def test_a_stated_unit_is_used(header, cell, seconds):
    assert rows(f"{header},phase\n0,{cell},cut") == [f"phase,0,{seconds},cut"]


def test_a_unit_counts_in_a_column_of_any_name_or_of_its_own():
    named = "data.columns.start=Von (min)", "data.columns.end=Bis (min)"
    assert rows("Von (min),Bis (min),phase\n1,2,cut", *named) == ["phase,60,120,cut"]
    assert rows("start,end,unit,phase\n1,2,min,cut") == ["phase,60,120,cut"]
    assert rows("Start (frames),End (frames),fps,phase\n10,19,5,cut") == ["phase,2,4,cut"]


@pytest.mark.parametrize(
    "table",
    [
        "video,start,end,phase\nop,1,2,cut\n\nAll times in minutes,,,",
        "video,start,end,phase\nop,1,2,cut\n,,,Times are in minutes",
        "video,start,end,phase\nop,1,2,cut\nNote:,times are in minutes,,\nRater:,Anna,,",
        "start,end,phase\n1,2,cut\nUnit: minutes,,",
        "start,end,phase,,Times are in minutes\n1,2,cut,,",
        "start,end,duration (min),phase\n1,2,1,cut",
        "start,end,phase\nmin,min,\n1,2,cut",
        "start,end,duration (min),phase\n60,120,1,cut",
    ],
)
def test_a_unit_counts_wherever_the_table_states_it(table):
    assert rows(table) == ["phase,60,120,cut"]


@pytest.mark.parametrize(
    ("name", "other_sheet", "format", "counts"),
    [
        ("Times in minutes", "", "0", True),
        ("labels", "All times are given in minutes.", "0", True),
        ("labels", "Unit|minutes", "0", True),
        ("labels", "start|min", "0", True),
        ("labels", "All timings: minutes", "0", True),
        ("labels", "Note|Times are in minutes", "0", True),
        ("labels", "", '0.0" min"', True),
        ("Dr Min", "Console time (min)", "0", False),
        ("labels", "Operative times are in minutes", "0", False),
    ],
)
def test_a_workbooks_unit_counts_if_it_is_of_the_times(name, other_sheet, format, counts):
    book = openpyxl.Workbook()
    book.active.title = name
    for row in (["start", "end", "phase"], [1, 2, "cut"]):
        book.active.append(row)
    book.active["A2"].number_format = format
    if other_sheet:
        book.create_sheet("Read me").append(other_sheet.split("|"))
    book.save("op.xlsx")
    assert printed() == ["op,phase,60,120,cut" if counts else "op,phase,1,2,cut"]


@pytest.mark.parametrize(
    "other_sheet",
    [
        [["Column", "Meaning"], ["from", "minutes since the incision"]],
        [["1 unit = 1 minute"]],
        [["Times are in minutes"], ["video", "start", "end", "phase"], ["other", 1, 2, "cut"]],
    ],
)
def test_a_unit_that_another_sheet_may_mean_for_this_one_is_asked_about(other_sheet):
    book = openpyxl.Workbook()
    for row in (["video", "start", "end", "phase"], ["op", 1, 2, "cut"]):
        book.active.append(row)
    other = book.create_sheet("More")
    for row in other_sheet:
        other.append(row)
    book.save("labels.xlsx")
    assert "the file mentions min" in refused("data", "labels", ".")


def test_a_label_that_ends_in_a_colon_is_no_remark():
    write("op.mp4")
    assert rows("phase,start\nopen:,0\ncut:,2") == ["phase,0,2,open:", "phase,2,4,cut:"]


@pytest.mark.parametrize("total", ["op,,2,Total", ",,2,Total time", "Total duration,,2,"])
def test_a_total_without_a_start_is_left_out(total):
    assert rows(f"{PHASES}\n{total}") == ["phase,0,2,open"]


@pytest.mark.parametrize(
    "note",
    ["Frame rate: 24", "FPS,24", "fps = 24", "Frame rate (Hz): 24", "Counted at 24 frames/s"],
)
@pytest.mark.parametrize(
    "table", ["start_frame,end_frame,phase\n0,23,cut", "start,end,phase\n0:00:00:00,0:00:01:00,cut"]
)
def test_another_frame_rate_is_asked_about_in_any_usual_wording(note, table):
    write("op.mp4", 50)
    assert "fps=24" in question(f"{note}\n{table}")
    assert rows(f"{note}\n{table}", "data.format_options.fps=48/2") == ["phase,0,1,cut"]
    assert len(rows(f"{note.replace('24', '25')}\n{table}")) == 1


def test_a_note_on_the_durations_is_not_applied_to_the_starts_and_ends():
    table = "Durations in ms\nstart,end,duration,phase\n10,25,15000,cut"
    assert rows(table) == ["phase,10,25,cut"]


def test_a_frame_rate_in_a_title_is_asked_about_if_the_video_has_another():
    write("op.mp4", 50)
    assert "fps=24" in question("Counted at 24 fps\nstart_frame,end_frame,phase\n0,23,cut")
    assert rows("Counted at 25 fps\nstart_frame,end_frame,phase\n0,24,cut") == ["phase,0,1,cut"]


@pytest.mark.parametrize(("unit", "seconds"), [("hh:mm", 5400), ("mm:ss", 90)])
def test_the_header_says_what_a_time_that_excel_took_for_hours_is(unit, seconds):
    book = openpyxl.Workbook()
    for row in ([f"start ({unit})", f"end ({unit})", "phase"], [0, time(1, 30), "cut"]):
        book.active.append(row)
    book.active["B2"].number_format = "h:mm"
    book.save("op.xlsx")
    assert printed() == [f"op,phase,0,{seconds},cut"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("start (hh:mm),end (hh:mm),phase\n0,130,cut", "with a colon"),
        ("start (min),end (min),phase\n0,1.30,cut", "could stand for 1:30"),
        ("start,end,phase\n0:00,1:30,open\n2.30,4.15,cut", "could stand for 1:30"),
        ("Rounded to whole minutes\nstart,end,phase\n1,2,cut", "the file mentions min"),
        ("start,end,event,present\n0,1,hook,1\n1,2,hook,0", "row 3 has present 0"),
        ("start,end,event,Observed (Y/N)\n0,1,hook,Y\n1,2,hook,N", "row 3 has Observed"),
        ("Phase durations (min)\nstart,end,phase\n1,2,cut", "the file mentions min"),
        ("Time to discharge in hours\nstart,end,phase\n0,1:30,cut", "the file mentions h"),
        ("time,tool,value\n0,hook,1\n0,clipper,0", "row 3 has value 0"),
        ('start,end,phase\n0,1,cut\n1,2,""""', "ditto mark"),
        ("start,end,event\n0,1,hook\n0,9,Total", "row 3 has the label 'Total'"),
        ("start,end,instrument,verb,target\n0,1,a;b,c;d,e;f", "several triplets"),
        ("start (mm.ss),end (mm.ss),phase\n0,1.30,cut", "with a colon"),
        ("start (mm:ss),end (mm:ss),phase\n0,01:30:00,cut", "its header says mm:ss"),
        ("Start (mm:ss:ff),End (mm:ss:ff),phase\n0,00:30:02,cut", "unknown unit"),
        ("start_frame,duration,phase\n0,5,cut", "duration (frames)"),
        ("start (min),duration,phase\n0,5,cut", "in no stated unit"),
        ("start_min,start_sec,end_min,end_sec,phase\n1,10,2,20,cut", "in both"),
    ],
)
def test_a_time_that_reads_two_ways_is_asked_about(table, cause):
    assert cause in question(table)


def test_times_that_would_fill_the_video_as_minutes_are_asked_about():
    write("op.mp4", 360, fps=1)
    assert "`start (hh:mm)`" in question("start,end,phase\n0:00,0:02,open\n0:02,0:06,cut")
    assert rows("start (s),end (s),phase\n0,6,cut") == ["phase,0,6,cut"]


def test_initials_are_a_persons():
    assert rows("start,end,phase,annotator\n0,2,cut,ML") == ["phase,0,2,cut"]
    assert rows("start,end,phase,source\n0,2,cut,human\n2,4,sew,AI") == ["phase,0,2,cut"]
    assert "`model` or `person`" in question("start,end,phase,source\n0,2,cut,ML")
    eaf = elan(tier("phase", "open")).replace("<TIER ", '<TIER ANNOTATOR="AI" ')
    write_files({"a.eaf": eaf.replace("op%201", "op")})
    assert printed("a.eaf") == ["op,phase,0,2,open"]


@pytest.mark.parametrize(
    ("data", "settings"), [({"framerate": 0.04}, ()), ({}, ("data.format_options.fps=0.04",))]
)
def test_label_studio_takes_a_rate_below_one_as_its_reciprocal(data, settings):
    write_files({"a.json": studio(ranges(), url="op.mp4", **data)})
    assert printed(".", *sets(*settings)) == ["op,phase,0,2,open", "op,phase,2,4,cut"]


@pytest.mark.parametrize(
    "table",
    [
        "start,phase,Event_Type\n0,a,State start\n20,a,State stop\n"
        "30,b,State start\n55,b,State stop",
        "start,duration,phase,type\n0,20,a,start\n20,0,a,stop\n30,25,b,start\n55,0,b,stop",
        "time,phase,event\n0,a,Begin\n20,,End\n30,b,Begin\n55,,End",
        "time,phase,status\n0,a,on\n20,a,off\n30,b,on\n55,b,off",
        "time,phase\n0,a start\n20,a stop\n30,Start of b\n55,End of b",
        "start,phase,Type\n0,a,phase_start\n20,a,phase_end\n30,b,phase_start\n55,b,phase_end",
        "start,phase,comment\n0,a,\n20,a,stop\n30,b,\n55,b,stop",
        "start,phase\n0,a\n20,stop\n30,b\n55,stop",
    ],
)
def test_a_row_that_says_stop_starts_nothing(table):
    assert rows(table) == ["phase,0,20,a", "phase,30,55,b"]


@pytest.mark.parametrize("words", [("Anfang", "Schluss") * 2, ("good view", "stop", "smoke", "")])
def test_a_column_that_may_mark_stops_in_other_words_is_asked_about(words):
    table = "start,phase,note\n0,a,{}\n20,a,{}\n30,b,{}\n55,b,{}".format(*words)
    assert "may say that some rows stop a label" in question(table)


def test_starts_and_stops_of_events_may_overlap_and_must_pair():
    table = "time,tool,action\n0,hook,start\n1,clip,start\n2,hook,stop\n2,hook,start\n3,clip,stop"
    assert "row 5 starts 'hook', and no row stops it" in question(table)
    assert rows(table + "\n4,hook,stop") == ["event,0,4,hook", "event,1,3,clip"]


def test_boxes_around_tools_are_not_taken_for_phases():
    write("op 1.mp4")
    write_files({"a.xml": cvat([boxes("hook", 0, 25), boxes("clipper", 50, 75)])})
    assert "--set data.columns.event=shapes" in refused("data", "labels", ".")
    assert "op 1,event,1,2," in printed(".", *sets("data.columns.event=shapes"))
    write_files({"a.xml": cvat([boxes("open", 0, 50), boxes("cut", 50, 99)])})
    assert "are read as phases" in spirit("data", "labels", ".").stderr


def test_brief_behaviours_are_not_taken_for_phases():
    events = "op,,0,,bleeding,,STATE,10,12\nop,,0,,smoke,,STATE,50,53"
    assert "data.columns.event=Behavior" in question(f"{BORIS_8},Start,Stop\n{events}")


def test_a_hidden_sheet_of_labels_is_asked_about():
    book = openpyxl.Workbook()
    for sheet, start in ((book.active, 0), (book.create_sheet("second half"), 8)):
        sheet.append(["video", "start", "end", "phase"])
        sheet.append(["op", start, start + 2, "cut"])
    sheet.sheet_state = "hidden"
    book.save("labels.xlsx")
    answer = 'data.format_options.ignore=["labels.xlsx/second half"]'
    assert answer in refused("data", "labels", ".")
    assert printed(".", *sets(answer)) == ["op,phase,0,2,cut"]


ACTIVITYNET = {"database": {"op": {"annotations": [{"segment": [1, 4], "label": "cut"}]}}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("export.ndjson", '{"data_row": {}}'),
        ("gt.json", json.dumps(ACTIVITYNET)),
        ("plain.json", '{"op2": [[0, 5, "cut"]]}'),
        ("op2.rttm", "SPEAKER op2 1 0.0 5.0 <NA> <NA> cut"),
        ("below/op2.txt", "cut\ncut\nsew"),
        ("project.sqlite", b"SQLite format 3\0"),
        ("op2", "0 5 cut"),
    ],
)
def test_a_file_that_is_not_read_is_named_with_the_table_to_write(name, content):
    write_files({"a.csv": PHASES, name: content})
    said = invoke("data", "labels", ".").stderr
    assert name in said and "video,start,end,phase" in said


def test_only_what_could_hold_labels_is_named():
    others = {"README.txt": "Our\nstudy", "split.json": '{"train": ["op"]}', "my.toml": ""}
    write_files({"a.csv": PHASES, **others})
    assert not spirit("data", "labels", ".").stderr
    write_files({"a/b/c/d/more.csv": PHASES})
    assert "a/b/c/d: is not searched" in spirit("data", "labels", ".").stderr


def test_rows_that_overlap_by_under_a_second_go_to_the_later_one():
    dice = random.Random(0)
    for _ in range(10):
        # In tenths of a second: long rows that overlap a little, and a short one within each.
        written = []
        for start in range(0, 400, 100):
            short = start + dice.choice([0, 40, 92, 95])
            written += [(start, start + 100 + dice.randrange(10), f"long{start}")]
            written += [(short, short + dice.randint(1, 5), f"short{start}")]
        dice.shuffle(written)
        table = "".join(f"\n{start / 10},{end / 10},{name}" for start, end, name in written)
        read = [row.split(",")[1:] for row in rows("start,end,phase" + table)]
        for tenth in range(400):
            _, _, wanted = max((a, -b, name) for a, b, name in written if a <= tenth < b)
            found = [name for a, b, name in read if float(a) <= (tenth + 0.5) / 10 < float(b)]
            assert found == [wanted]


def test_short_rows_do_not_add_up_to_a_long_overlap():
    halves = "".join(f"\n{k / 2},{(k + 1) / 2},b" for k in range(4, 8))
    assert "overlaps another phase" in question(f"start,end,phase\n0,10,a{halves}")
