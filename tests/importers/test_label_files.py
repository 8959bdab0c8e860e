"""Every form of label file gives the labels of the plain table that means the same."""

import json
import re
import zipfile
from datetime import time, timedelta
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import openpyxl
import pytest
from command import refused, results, sets, spirit
from footage import write, write_folder
from spirit.config.experiments import load_config
from spirit.data.readers import read_labels
from spirit.errors import InputError

# 4 s at 25 fps. The phase changes at frame 50, exactly on a sample, so one frame's slip shows.
WANTED = ["open", "open", "cut", "cut"]
PER_FRAME = ["open"] * 50 + ["cut"] * 50


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("video") / "op.mp4")


@pytest.fixture
def op(video):
    Path("op 1.mp4").symlink_to(video)


def read(files, **options):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = read_labels(Path(), "table", options)
    dataset.require_videos(dataset.ids)
    return dataset


def phases(files, id="op 1", **options):
    dataset = read(files, **options)
    video = dataset.videos[id]
    assert video.seconds.tolist() == list(range(len(video.numbers)))
    return [dataset.classes.phases[k] for k in video.ids("phase")]


def lines(header, rows):
    return "\n".join([header, *rows])


def anvil(*tracks, coder="anna"):
    return (
        '<?xml version="1.0" encoding="UTF-16"?><annotation><head><specification src="s.xml"/>'
        f'<video src="C:\\theatre\\op 1.mp4" master="true"/><info key="coder">{coder}</info></head>'
        f"<body>{''.join(tracks)}</body></annotation>"
    ).encode("utf-16")


def track(name, kind, *elements, attribute="type"):
    body = "".join(
        f'<el index="{k}" {where}><attribute name="{attribute}">{label}</attribute></el>'
        for k, (where, label) in enumerate(elements)
    )
    return f'<track name="{name}" type={kind}>{body}</track>'


def elan(*tiers, origin=0):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{k}" TIME_VALUE="{2000 * k - origin}"/>' for k in range(3)
    )
    return (
        '<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///d/voice.wav" MIME_TYPE="audio/x-wav"/>'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///d/op%201.mp4" TIME_ORIGIN="{origin}"/></HEADER>'
        f'<TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="t3"/></TIME_ORDER>{"".join(tiers)}'
        "</ANNOTATION_DOCUMENT>"
    )


def tier(name, *labels, parent=None):
    def annotation(k, label):
        tag, where = "ALIGNABLE_ANNOTATION", f'TIME_SLOT_REF1="t{k}" TIME_SLOT_REF2="t{k + 1}"'
        if parent:
            tag, where = "REF_ANNOTATION", f'ANNOTATION_REF="{parent}{k}"'
        value = f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>"
        return f'<ANNOTATION><{tag} ANNOTATION_ID="{name}{k}" {where}>{value}</{tag}></ANNOTATION>'

    return f'<TIER TIER_ID="{name}">{"".join(map(annotation, range(9), labels))}</TIER>'


def cvat(body, meta="<task><name>week 3</name></task><source>op 1.mp4</source>"):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{''.join(body)}</annotations>"


def tag(frame, label, inner="", task=""):
    image = f'<image id="{frame}" name="frame_{frame:06}"{task}>'
    return f'{image}<tag label="{label}">{inner}</tag></image>'


def boxes(label, first, stop):
    shapes = (f'<box frame="{n}" outside="{int(n == stop)}"/>' for n in range(first, stop + 1))
    return f'<track label="{label}">{"".join(shapes)}</track>'


def studio(*annotations, url="/data/upload/1/0a1b2c3d-op_1.mp4", **data):
    return json.dumps([{"id": 7, "data": {"video": url, **data}, "annotations": annotations}])


def ranges(change=50, end=100, **about):
    values = [
        {"ranges": [{"start": first, "end": last}], "timelinelabels": [label]}
        for first, last, label in [(1, change, "open"), (change + 1, end, "cut")]
    ]
    return {"result": [{"from_name": "videoLabels", "value": value} for value in values], **about}


PHASE_TRACK = track(
    "phases", '"primary"', ('start="0" end="2"', "open"), ('start="2" end="4"', "cut")
)
BORIS_8 = "Observation id,Source,Time offset (s),Subject,Behavior,Behavioral category,Behavior type"
FORMS = {
    "frame ranges": {"a.csv": "video,Start Frame,End Frame,phase\nop 1,0,49,open\nop 1,50,99,cut"},
    "shared frames": {
        "a.csv": "video,start_frame,end_frame,phase\nop 1,0,50,open\nop 1,50,100,cut"
    },
    "starts": {"a.csv": "video,start,phase\nop 1,0:02,cut\nop 1,0:00,open"},
    "start frames": {"a.csv": "VideoID;FrameNo;Phase\nop 1;0;open\nop 1;50;cut"},
    "durations": {"a.csv": "video,start,duration,step\nop 1,0,2,open\nop 1,2,2,cut"},
    "exponents": {"a.csv": "start,end,phase\n0,2.000e+00,open\n2 s,4e0,cut"},
    "milliseconds": {"a.csv": "video,Start (ms),End (ms),label\nop 1,0,2000,open\n,2000,4000,cut"},
    "timecodes": {
        "a.csv": "video,start,end,phase\nop 1,00:00:00:00,00:00:01:01,open\n"
        "op 1,00:00:01:01,00:00:03:24,cut"
    },
    "row per frame": {
        "op 1-phase.txt": lines("Frame\tPhase", (f"{n}\t{p}" for n, p in enumerate(PER_FRAME)))
    },
    "frames from 1": {
        "labels/op 1.csv": lines("frame,phase", (f"{n},{p}" for n, p in enumerate(PER_FRAME, 1)))
    },
    "every 25th frame": {"op 1_anna.csv": "frame,phase\n0,open\n25,open\n50,cut\n75,cut"},
    "row per second": {"labels.csv": "time,phase\n0,open\n1,open\n2,cut\n3,cut"},
    "row per image": {
        "a.csv": lines("path,label", (f"op 1_{n}.png,{p}" for n, p in enumerate(WANTED, 1)))
    },
    "boris 8": {
        "a.csv": f"{BORIS_8},Start (s),Stop (s),Media file name\n"
        "x,player #1:D:/op 1.mp4,10,,open,phase,STATE,10.000,12.000,D:/op 1.mp4\n"
        "x,player #1:D:/op 1.mp4,10,,hook,hand,STATE,11.000,13.000,D:/op 1.mp4\n"
        "x,player #1:D:/op 1.mp4,10,,clip,,POINT,11.000,11.000,D:/op 1.mp4\n"
        "x,player #1:D:/op 1.mp4,10,,cut,phase,STATE,12.000,14.000,D:/op 1.mp4"
    },
    "boris 7 tabular": {
        "a.csv": "Observation id,x\n,\nTime offset (s),1.0\n,\n"
        "Time,Media file path,Subject,Behavior,Status\n1.000,op 1.mp4,,open,START\n"
        "3.000,op 1.mp4,,cut,START\n3.000,op 1.mp4,,open,STOP\n5.000,op 1.mp4,,cut,STOP"
    },
    "boris points": {"a.csv": f"{BORIS_8},Time\nop 1,NA,0,,open,,POINT,0\nop 1,NA,0,,cut,,POINT,2"},
    "anvil": {"a.anvil": anvil(PHASE_TRACK)},
    "anvil spans": {
        "a.anvil": anvil(
            track(
                "work.moves", '"primary"', *((f'start="{k}" end="{k + 1}"', k) for k in range(4))
            ),
            track(
                "parts",
                '"span" ref="work.moves"',
                ('start="0" end="1"', 1),
                ('start="2" end="3"', 2),
            ),
            track(
                "names",
                '"singleton" ref="parts"',
                ('ref="0"', "open"),
                ('ref="1"', "cut"),
                attribute="phase",
            ),
        )
    },
    "elan": {"a.eaf": elan(tier("default"), tier("Ablauf", "open", "cut"), origin=-500)},
    "elan references": {
        "a.eaf": elan(
            tier("words", "a", "b", "unaligned"), tier("Phase", "open", "cut", parent="words")
        )
    },
    "cvat tags": {"annotations.xml": cvat(tag(n, p) for n, p in enumerate(PER_FRAME))},
    "cvat tags at changes": {
        "op 1/annotations.xml": cvat([tag(0, "open"), tag(50, "cut")], "<job/>")
    },
    "cvat attributes": {
        "a.xml": cvat(
            tag(n, "Phase", f'<attribute name="name">{PER_FRAME[n]}</attribute>')
            for n in range(0, 100, 5)
        )
    },
    "cvat tracks": {"a.xml": cvat([boxes("open", 0, 50), boxes("cut", 50, 99)])},
    "cvat project": {
        "a.xml": cvat(
            (tag(30 + n, p, task=' task_id="2"') for n, p in enumerate(PER_FRAME)),
            "<project><tasks><task><id>1</id><name>b</name><size>10</size>"
            "<frame_filter>step=3</frame_filter></task><task><id>2</id><name>second</name>"
            "<source>op 1.mp4</source></task></tasks></project>",
        )
    },
    "label studio": {"a.json": studio(ranges(), ranges(9, was_cancelled=True))},
    "label studio at its rate": {
        "a.json": studio(ranges(20, 40), url="/data/local-files/?d=v/op%201.mp4", fps=10)
    },
    "label studio min": {
        "a.json": json.dumps(
            [{"video": "s3://b/op 1.mp4", "x": [r["value"] for r in ranges()["result"]]}]
        )
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form(op, form):
    assert phases(FORMS[form]) == WANTED


def test_cvats_download_as_it_is(op):
    with zipfile.ZipFile("task.zip", "w") as archive:
        archive.writestr("annotations.xml", FORMS["cvat tracks"]["a.xml"])
    assert phases({}) == WANTED


def workbook(*rows, number_format=None):
    book = openpyxl.Workbook()
    for row in (["Second reading"], [], ["Video", "Start", "End", "Phase"], *rows):
        book.active.append(row)
    if number_format:
        book.active["C4"].number_format = number_format
    book.create_sheet("Notes").append(["Cutting starts when the scissors are seen."])
    book.save("labels.xlsx")


def save_formulas_as(cell, is_from_excel=False):
    """Rewrite the workbook's formulas as another program saves them."""
    with zipfile.ZipFile("labels.xlsx") as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet, book = "xl/worksheets/sheet1.xml", "xl/workbook.xml"
    parts[sheet], count = re.subn(r"><f>[^<]*</f><v\s*(/>|></v>)", cell, parts[sheet])
    assert count
    if is_from_excel:
        parts[book] = parts[book].replace('fullCalcOnLoad="1"', "")
    with zipfile.ZipFile("labels.xlsx", "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


@pytest.mark.parametrize("saved", [None, "><f>A1</f><v>0</v>", ' t="str"><f>A1</f>'])
@pytest.mark.parametrize("columns", [[0], [1], [2], [3], [1, 2], [0, 1, 2, 3]])
def test_a_formula_that_was_never_calculated_is_no_empty_cell_and_no_zero(op, columns, saved):
    second = ["=A1" if k in columns else cell for k, cell in enumerate(["op 1", 2, 4, "cut"])]
    workbook(["op 1", 0, 2, "open"], second)
    if saved:
        save_formulas_as(saved)
    with pytest.raises(InputError, match=r"labels.xlsx: row 5 of .* was never calculated"):
        read({})


@pytest.mark.parametrize(
    ("first", "saved"),
    [
        (["op 1", "=A1", 2, "open"], "><f>A1</f><v>0</v>"),
        (["op 1", 0, "=A1", "open"], "><f>A1</f><v>2</v>"),
        (["op 1", 0, 2, "=A1"], ' t="str"><f>A1</f><v>open</v>'),
        (["op 1", 0, 2, "open", "=A1"], ' t="str"><f>A1</f><v></v>'),
    ],
)
def test_a_calculated_formula_gives_its_value(op, first, saved):
    workbook(first, ["op 1", 2, 4, "cut"])
    save_formulas_as(saved, is_from_excel=True)
    assert phases({}) == WANTED


def test_a_label_studio_region_without_a_label_is_refused_but_a_comment_is_not(op):
    annotation, span = ranges(), {"ranges": [{"start": 3, "end": 9}]}
    annotation["result"].append({"from_name": "remark", "value": span | {"text": ["hazy"]}})
    assert phases({"a.json": studio(annotation)}) == WANTED
    annotation["result"].append({"from_name": "videoLabels", "value": span})
    with pytest.raises(InputError, match="region 4 of task 7 has no label"):
        read({"a.json": studio(annotation)})


def test_a_workbook_from_init_to_a_score(op):
    workbook(
        ["op 1", time(0), timedelta(seconds=1.125), "Open"],
        [None, 1.125, "0:04", "Cut"],
        ["Total", None, "=SUM(C4:C5)"],
    )
    assert phases({}) == WANTED
    spirit("init", ".")
    assert load_config("spirit.toml").task == "phases"
    Path("p").mkdir()
    Path("p/op 1-phase.txt").write_text("0\topen\n1\tcut\n2\tcut\n3\tcut\n")
    assert results("score", "p", "--data", ".", "--format", "table")["accuracy"] == 0.75


def test_a_time_that_excel_took_for_hours_is_refused(op):
    workbook(["op 1", 0, time(1, 30), "open"], number_format="h:mm")
    with pytest.raises(InputError, match=r"row 4 of sheet 'Sheet' has end '1:30 .* hours and min"):
        read({})


def test_frames_are_timed_by_the_videos_own_timestamps():
    milliseconds = [0, 100, 200, 300, 1000, 2500, 2600, 3001, 3100, 3200]
    with av.open("op 1.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=1000, width=32, height=32)
        for pts in milliseconds:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts, frame.time_base = pts, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    table = lines("frame,phase", (f"{n},frame {n}" for n in range(10)))
    assert phases({"op 1.csv": table}) == ["frame 0", "frame 4", "frame 4", "frame 6"]


@pytest.mark.parametrize(("timecode", "seconds"), [("01:00:00:00", 3604), ("01:00:00;00", 3600)])
def test_timecodes_at_29_97_fps_count_frames(timecode, seconds):
    table = f"video,start,end,phase\nop 1,0,{timecode},open"
    assert len(phases({"a.csv": table}, fps=30000 / 1001)) == seconds


@pytest.mark.parametrize(("fps", "numbers"), [(None, range(1, 5)), (25, range(1, 101))])
def test_images_keep_their_numbers(fps, numbers):
    write_folder(Path("op 1"), numbers)
    labels = WANTED if fps is None else PER_FRAME
    rows = (f"op 1/{n:06}.png,{p}" for n, p in zip(numbers, labels, strict=True))
    dataset = read({"a.csv": lines("image,phase", rows)}, fps=fps)
    video = dataset.videos["op 1"]
    assert video.numbers.tolist() == list(numbers[:: fps or 1])
    assert [dataset.classes.phases[k] for k in video.ids("phase")] == WANTED


def test_the_real_autolaparo_labels(real_data):
    dataset = read_labels(real_data / "autolaparo-labels", "table")
    assert dataset.ids == ["03", "07"] and not dataset.problems
    for video in dataset.videos.values():
        rows = [
            f"{video.id}_{number}.png,{dataset.classes.phases[phase]}"
            for number, phase in zip(video.numbers, video.ids("phase"), strict=True)
        ]
        assert rows == video.label_file.read_text().split()[1:]


def test_triplets_from_three_tiers(op):
    parts = {"Werkzeug": ("hook", "clip"), "verb": ("cut", ""), "target": ("duct", "")}
    file = elan(*(tier(name, *labels) for name, labels in parts.items()))
    dataset = read({"a.eaf": file}, columns={"instrument": "werkzeug"})
    assert dataset.classes.ontology.names("ivt") == ["clip,null_verb,null_target", "hook,cut,duct"]
    assert dataset.videos["op 1"].flags("triplet", 2).argmax(axis=1).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("files", "message", "options"),
    [
        (
            {"a.csv": "Film,Von,Bis,Was\nop 1,0,2,open\nop 1,2,4,cut"},
            "It has 'Film', 'Von', 'Bis', 'Was'.* data.columns.start",
            {"columns": {"video": "film", "start": "Von", "end": "Bis", "phase": "Was"}},
        ),
        (
            {"a.eaf": elan(tier("x", "a", "b"), tier("y", "open", "cut"))},
            "needs a tier named phase.* it has x, y",
            {"columns": {"phase": "y"}},
        ),
        (
            {"a.csv": "video,start,end,phase\nop 1,0,49,open\nop 1,50,99,cut"},
            "run to 99 s, 25 times past the end .* frame numbers",
            {"columns": {"start_frame": "start", "end_frame": "end"}},
        ),
        (
            {"a.csv": lines("frame,phase", (f"{n},{p}" for n, p in enumerate(WANTED)))},
            "end at frame 3, but it has 100 frames in 4 s",
            {"fps": 1},
        ),
        ({"a.json": studio(ranges(48, 96))}, "at which rate its frames were counted", {"fps": 24}),
        (
            {"a.json": studio(ranges(9, completed_by=1), ranges(completed_by=2))},
            "several annotators or files: 'a.json, 1', 'a.json, 2'",
            {"annotator": 2},
        ),
        (
            {
                "anna/op 1.csv": "start,end,phase\n0,2,open\n2,4,cut",
                "bob/op 1.csv": "start,end,phase\n0,1,open",
            },
            "several annotators or files: 'anna/op 1.csv', 'bob/op 1.csv'",
            {"annotator": "Anna"},
        ),
        (
            {
                "phases.csv": "video,start,end,phase\nop 1,0,2,open\nop 1,2,4,cut",
                "steps.csv": "video,start,end,step\nop 1,0,1,ports\nop 1,1,4,clips",
            },
            "If one holds steps, name its column with --set data.columns.step=HEADER",
            {"columns": {"step": "step"}},
        ),
        (
            {"a.csv": "video,start,phase,rater\nop 1,0,open,a\nop 1,2,cut,a\nop 1,0,open,b"},
            "several annotators",
            {"annotator": "a"},
        ),
    ],
)
def test_what_cannot_be_known_is_asked_for(op, files, message, options):
    with pytest.raises(InputError, match=message):
        read(files)
    assert phases({}, **options) == WANTED


def test_any_column_can_be_the_phases_and_init_keeps_the_choice(op):
    table = "video,start,end,phase,step\nop 1,0,2,all,open\nop 1,2,4,all,cut"
    assert phases({"a.csv": table}) == ["all"] * 4
    assert phases({}, steps=True) == phases({}, columns={"phase": "Step"}) == WANTED
    assert "has no column 'stp'; it has phase, step" in refused(
        "init", ".", *sets("data.columns.phase=stp")
    )
    assert "no label file has 'who'" in refused("init", ".", *sets("data.columns.annotator=who"))
    spirit("init", ".", *sets("data.columns.phase=step"))
    assert load_config("spirit.toml").data.columns == {"phase": "step"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.eaf": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}, "declares XML entities"),
        ({"a.eaf": "<a/>" * 4_000_001}, "limit of 128 MiB or 4,000,000 tags"),
        ({"a.eaf": elan(tier("x", "a"))[:-30]}, "is not valid XML"),
        ({"a.eaf": elan(tier("x", "a", "b", "c"))}, "annotation x2 of tier 'x' has no time"),
        ({"a.anvil": anvil(track("x", '"primary"', ('start="0"', "a")))}, "it has no 'end'"),
        ({"a.anvil": anvil(track("x", '"primary"', ('start="0" end="nan"', "a")))}, "is no time"),
        ({"a.json": studio(ranges())[:-9]}, "is not as its tool writes it"),
        ({"a.xlsx": "video,start,end"}, "cannot be read as a workbook"),
        ({"a.csv": f"{BORIS_8},Time\nop 1,NA,0,,cut,,START,2"}, "row 2 starts and never stops"),
        (
            {"a.csv": f"{BORIS_8},Time\nx,player #1:a.mp4;b.mp4,0,,c,,POINT,2"},
            "runs through a.mp4, b",
        ),
        ({"a.csv": "video,start,end,phase\nop 1,0,00:00:01:40,a"}, "below the video's rate of 25"),
        ({"a.csv": "video,start,phase\nop 2,0,a"}, "until the end of op 2, which has no recording"),
    ],
    ids=range(12),
)
def test_faulty_files_are_explained(op, files, message):
    with pytest.raises(InputError, match=rf"^{next(iter(files))}: .*{message}"):
        read(files)


def test_a_workbook_past_its_limits_is_refused(op):
    with zipfile.ZipFile("big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(65 << 20))
    book = openpyxl.Workbook()
    for row in range(1, 200):
        book.active.cell(row, 16_000, 1)
    book.save("wide.xlsx")
    with pytest.raises(InputError, match=r"limit of 64 MiB.*\n.*limit of 2,000,000 cells"):
        read({})


def test_other_files_beside_the_labels_do_no_harm(op):
    others = {
        "videos.csv": "video,case,time,offset,stage\nop 1,7,08:30,2,III",
        "scores.csv": "video,frame,second,open,cut\nop 1,0,0,0.25,0.75",
        "timestamps.txt": "frame,time,pts\n0,0.0,512",
        "coco.json": '{"images": [], "annotations": []}',
        "recorder.xml": "<clip>",
    }
    assert phases(FORMS["starts"] | others) == WANTED
    assert read({}).videos["op 1"].facts.items() >= {"case": "7", "stage": "III"}.items()
