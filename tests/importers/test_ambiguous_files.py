"""Nothing is guessed, dropped or confused: it is read, or the user is asked."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
import tomllib
from command import invoke, refused, sets, spirit
from footage import write, write_folder
from labelled import printed, write_files
from spirit.config.settings import for_dataset
from spirit.data.readers import read_labels
from spirit.data.recordings import open_dataset, open_recordings
from test_label_files import BORIS_8, cvat, ranges, studio, tag

PHASES = "video,start,end,phase\nop 1,0,2,open\nop 1,2,4,cut"
READ = ["op 1,phase,0,2,open", "op 1,phase,2,4,cut"]


@pytest.fixture
def op():
    write("op 1.mp4")


def answers(source="."):
    """Return what is read under each setting that a question offers."""
    offered = re.findall(r"--set ('[^']+'|[\w.=]+\w)", refused("data", "labels", source))
    settings = [shlex.split(word)[0] for word in offered if "WORD" not in word]
    return {
        setting.rpartition(".format_options.")[2]: printed(source, "--set", setting)
        for setting in settings
    }


def config(*options):
    spirit("init", ".", *options)
    return tomllib.loads(Path("spirit.toml").read_text())["data"]


def by_second(rows):
    seconds = {}
    for video, start, end, label in rows:
        for second in range(int(-(-(float(start) - 1e-6) // 1)), int(-(-(float(end) - 1e-6) // 1))):
            seconds.setdefault((video, second), set()).update({label.casefold()} - {""})
    return seconds


def test_the_cases_that_were_reported(real_data):
    for name, case in tomllib.loads((real_data / "label-cases/cases.toml").read_text()).items():
        done = invoke("data", "labels", real_data / "label-cases" / name, *case.get("args", []))
        if done.exit_code:
            assert "ask" in case["outcome"] and case.get("says", "") in done.stderr, name
            continue
        rows = [r for r in csv.reader(done.stdout.splitlines()) if r[1] == case.get("track")]
        right = by_second(row.split(",", 3) for row in case["rows"])
        assert by_second((row[0], *row[2:]) for row in rows) == right, name


def test_triplets_are_learnt_only_where_somebody_looked_for_them(real_data):
    for path in [*(real_data / "cholec80-timelapse").iterdir()]:
        Path(path.name).symlink_to(path)
    for path in (real_data / "cholec80-timelapse-tracks").iterdir():
        Path(path.name).symlink_to(path)
    data = config()
    assert sorted(data["train"] + data["val"] + data["test"]) == ["video01", "video04", "video05"]
    dataset = read_labels(Path(), "table")
    assert not dataset.videos["video02"].annotated("triplet").any()
    assert {"grasper", "room"} <= set(dataset.classes.names("event"))


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("start,end,event\n1,2,hook", ["0,1,", "1,2,hook", "2,4,"]),
        ("start,end,event\n1,2,\n2,3,hook\n3,3.5,", ["1,2,", "2,3,hook", "3,3.5,"]),
        ("time,hook\n1,0\n2,1", ["1,2,", "2,3,hook"]),
        ("start,end,event\n-,-,hook", ["0,4,"]),
        ("start,end,phase,event\n0,4,cut,", []),
    ],
)
def test_what_a_table_of_events_says_was_looked_at(op, table, rows):
    write_files({"op 1.csv": table, "op 2.csv": "start,end,event\n0,1,hook"})
    assert [row for row in printed() if "op 1,event," in row] == [f"op 1,event,{r}" for r in rows]


def test_time_outside_a_cvat_task_and_under_a_models_shapes_is_unknown(op):
    meta = "<job><start_frame>25</start_frame><stop_frame>74</stop_frame></job>"
    box = '<track label="{}" source="{}"><box frame="{}"/><box frame="{}" outside="1"/></track>'
    shapes = [box.format("hook", "manual", 30, 40), box.format("clip", "auto", 50, 60)]
    write_files({"op 1.xml": cvat(shapes, meta)})
    rows = [
        row.removeprefix("op 1,event,") for row in printed(".", *sets("data.columns.event=shapes"))
    ]
    assert rows == ["1,1.2,", "1.2,1.6,hook", "1.6,2,", "2.4,3,"]


def test_a_box_does_not_shorten_tagged_phases_and_init_keeps_what_a_tag_means(op):
    box = '<image id="30" name="frame_000030"><box label="hook"/></image>'
    write_files({"a.xml": cvat([tag(0, "open"), box, tag(50, "cut")])})
    assert printed() == READ
    data = config()
    assert (data["columns"], data["format_options"]) == ({"phase": "tags"}, {"marks": "starts"})


def test_tags_at_both_ends_are_asked_about(op):
    write_files({"a.xml": cvat([tag(0, "open"), tag(24, "open"), tag(70, "cut"), tag(74, "cut")])})
    read = answers()
    assert read["marks=ends"] == ["op 1,phase,0,1,open", "op 1,phase,2.8,3,cut"]
    assert read["marks=starts"] == ["op 1,phase,0,2.8,open", "op 1,phase,2.8,4,cut"]


def test_label_studios_rate_is_asked_for_unless_its_labels_end_with_the_video():
    write("op 1.mp4", 200, fps=50)
    write_files({"a.json": studio(ranges(50, 100))})
    read = answers()
    assert read["fps=25"] == READ and read["fps=50"][0] == "op 1,phase,0,1,open"
    write_files({"a.json": studio(ranges(100, 200))})
    assert printed() == READ and config()["format_options"] == {"fps": 50}


def test_a_boris_observation_that_starts_in_an_unnamed_file(op):
    write("before.mp4", 75)
    header = "Observation id,Media file,Total length,Behavior,Behavior type,Start (s),Stop (s)"
    write_files({"a.csv": f"{header}\nx,op 1.mp4,7.000,cut,STATE,4,6"})
    assert "videos.csv" in refused("data", "labels", ".")
    write_files({"Videos.CSV": "video,files,start,stage\ncase,before.mp4;op 1.mp4,08:30,III"})
    assert printed() == ["case,phase,4,6,cut"]
    assert read_labels(Path(), "table").videos["case"].facts == {"start": "08:30", "stage": "III"}


def test_a_boris_offset_that_is_not_exported_is_refused():
    write_files({"a.csv": f"{BORIS_8},Total length,Start,Stop\nx,,,,cut,,STATE,40,180,200"})
    assert "time offset" in refused("data", "labels", ".")


def workbook(name, *rows):
    book = openpyxl.Workbook()
    for row in (["video", "start", "end", "phase"], *rows):
        book.active.append(row)
    book.create_sheet("Template").append(["video", "start", "end", "phase"])
    book.save(name)


def test_a_workbook_with_an_empty_template_is_read_beside_a_csv():
    workbook("phases.xlsx", ["op 2", 0, 1, "open"])
    write_files({"more.csv": PHASES})
    assert printed() == [*READ, "op 2,phase,0,1,open"]


@pytest.mark.parametrize("old", ["phases.csv", "2023/phases.csv"])
def test_an_old_table_does_not_beat_a_newer_one(old):
    workbook("phases.xlsx", ["op 1", 0, 2, "open"], ["op 1", 2, 4, "cut"])
    write_files({old: PHASES})
    assert printed() == READ
    write_files({old: PHASES + "\nop 1,4,9,sew"})
    read = answers()
    assert read[f'ignore=["{old}"]'] == READ and len(read['ignore=["phases.xlsx"]']) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("op 1.txt", "0 49 open\n50 99 cut"),
        ("below/more.csv", "0,2,open\n2,4,cut"),
        ("phases.ods", "PK"),
        ("locked.xlsx", "no workbook"),
        ("other.json", json.dumps([{"start": 0, "end": 2, "label": "open"}])),
        ("labels.txt", "start\tend\tphase\n0\t2\tpräp".encode("cp1252")),
    ],
)
def test_what_looks_like_labels_is_never_passed_over(op, name, content):
    write_files({"a.csv": PHASES, name: content})
    assert name in refused("data", "labels", ".")
    assert answers()[f'ignore=["{name}"]'] == READ


def test_a_recording_that_cannot_be_opened_is_named():
    write_files({"a.csv": PHASES, "op 1.dcm": "DICM"})
    assert "op 1.dcm" in refused("init", ".")


@pytest.mark.parametrize(("numbers", "fps"), [(range(1, 5), None), (range(1, 101), 25)])
def test_pictures_that_count_from_1_start_at_0_seconds(numbers, fps):
    from footage import indices

    write_folder(Path("op 1"), numbers)
    write_files({"a.csv": PHASES})
    if fps:
        assert answers()["fps=25"] == READ
    settings = for_dataset(Path(), "table", {"data.format_options.fps": fps} if fps else {})
    (recording,) = open_recordings(open_dataset(settings.data), ["op 1"], settings)
    assert indices(recording.frames) == list(numbers[:: fps or 1])
    assert recording.video.ids("phase").tolist() == [0, 0, 1, 1]


def test_phases_keep_the_order_in_which_they_occur_though_cases_differ():
    rows = ["a,0,5,prepare", "a,5,9,dissect", "a,9,10,close", "b,0,900,prepare", "b,900,999,clip"]
    rows += ["c,0,50,dissect", "c,50,60,clip", "c,60,70,dissect", "c,70,80,close"]
    write_files({"a.csv": "\n".join(["video,start,end,phase", *rows])})
    assert read_labels(Path(), "table").classes.phases == ("prepare", "dissect", "clip", "close")


def test_cases_of_two_centres_and_cases_without_a_number_stay_apart():
    labels = "video,start,end,phase\n" + "".join(f"{id},0,10,cut\n" for id in "abcdef")
    videos = "video,case,centre\na,1,Bern\nb,1,Basel\nc,n/a,Bern\nd,N/A,Bern\ne,2,Bern\nf,2,Bern"
    write_files({"labels.csv": labels, "videos.csv": videos}, "data")
    spirit("summary", "data", "--out", "out")
    rows = csv.DictReader(Path("out/cases.csv").read_text("utf-8-sig").splitlines())
    totals = {row["case"]: row["cut"] for row in rows}
    assert totals == {"Bern 1": "10", "Basel 1": "10", "c": "10", "d": "10", "2": "20"}


def test_recordings_of_one_name_in_two_folders_are_not_taken_for_one():
    for centre, start in (("bern", 0), ("basel", 2)):
        write_files({"op.csv": f"start,end,phase\n{start},{start + 2},cut"}, centre)
        write(f"{centre}/op.mp4")
    assert "op: could be any of" in refused("data", "labels", ".")


@pytest.mark.parametrize("as_frames", [False, True])
def test_a_copy_of_a_training_video_is_no_test_video(as_frames):
    if as_frames:
        shutil.copytree(write_folder(Path("a"), range(4)), "b")
    else:
        shutil.copy(write("a.mp4"), "b.mp4")
    write_files({"labels.csv": "video,start,end,phase\na,0,4,cut\nb,0,4,cut"})
    lists = sets("data.train=[a]", "data.val=[]", "data.test=[b]")
    cause = "a in train and b in test are the same recording"
    assert cause in refused("init", ".", *lists)
    assert cause in refused("train", "cholec80-timelapse", *sets("data.root=."), *lists)


@pytest.mark.parametrize(
    "rows",
    [
        "source,confidence\nop 1,0,4,cut,ResNet50,0.9",
        "source,score\nop 1,0,2,cut,model,0.9\nop 1,2,4,sew,,0.8",
        "source\nop 1,0,2,cut,confirmed\nop 1,2,4,sew,modle",
        "annotator,score\nop 1,0,4,cut,ResNet50,0.9",
    ],
)
def test_a_row_that_a_model_may_have_made_is_asked_about(rows):
    write_files({"a.csv": f"video,start,end,phase,{rows}"})
    assert "`model` or `person`" in refused("data", "labels", ".")


def test_an_annotator_who_is_named_once_has_the_rows_below():
    rows = "op 1,0,2,open,Anna\nop 1,2,4,cut,\nop 1,0,1,open,model\nop 1,1,9,cut,"
    write_files({"a.csv": f"video,start,end,phase,annotator\n{rows}"})
    assert printed(".", *sets("data.format_options.annotator=Anna")) == READ


def test_a_column_that_may_hold_the_ends_is_asked_about(op):
    write_files({"a.csv": "video,start,Ende,phase\nop 1,0,0:02,open\nop 1,3,0:04,cut"})
    question = refused("data", "labels", ".")
    for answer, end in (("data.columns.end=Ende", 2), ("data.format_options.marks=starts", 3)):
        assert answer in question
        assert printed(".", *sets(answer)) == [f"op 1,phase,0,{end},open", "op 1,phase,3,4,cut"]


def test_rows_at_a_lower_rate_than_the_videos_are_asked_about(op):
    rows = "".join(f"{k}\t{'open' if k < 10 else 'cut'}\n" for k in range(20))
    write_files({"op 1-phase.txt": f"Frame\tPhase\n{rows}"})
    assert answers()["fps=5"] == READ


def test_a_merged_cell_counts_in_each_of_its_rows_whatever_other_sheets_are_hidden():
    book = openpyxl.Workbook()
    book.active.title = "op 1"
    for row in (["start", "end", "event"], [0, 1, "hook"], [2, 3], [3, 4, "clip"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.create_sheet("Lists").sheet_state = "hidden"
    book.save("labels.xlsx")
    assert printed() == [
        f"op 1,event,{row}" for row in ("0,1,hook", "1,2,", "2,3,hook", "3,4,clip")
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "video,start,end,event\nop 1,2,2,clip", "give it a length"),
        ("op 2.csv", PHASES, "is named for the video op 2, but labels op 1"),
    ],
)
def test_a_likely_slip_is_refused(op, name, content, cause):
    write("op 2.mp4", 5)
    write_files({name: content})
    assert cause in refused("data", "labels", ".")


@pytest.mark.parametrize("header", ["Case No.", "Patient"])
def test_one_patient_is_one_case_however_that_is_written(header):
    labels = "video,start,end,phase\na,0,4,cut\nb,0,4,cut"
    write_files({"labels.csv": labels, "videos.csv": f"video,{header}\na,01\nb,1"})
    assert {video.facts["case"] for video in read_labels(Path(), "table").videos.values()} == {"01"}
