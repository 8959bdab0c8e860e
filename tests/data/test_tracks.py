"""Random tracks, written in each form, read back as they were."""

import json
import random
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from command import sets, spirit
from footage import write
from labelled import printed
from spirit.data.labels.clock import Clock
from spirit.data.labels.tracks import Track
from spirit.data.records import Video

FPS, FRAMES = 25, 200
NAMES = ("open", "cut duct", "sew", "wash")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("video") / "op.mp4", FRAMES, fps=FPS)


def random_track(track, seed):
    """Return (first frame, frame after the last, label). Phases have gaps, and events overlap."""
    dice = random.Random(seed)
    if track == "phase":
        edges = [0, *sorted(dice.sample(range(3, FRAMES - 2, 3), 6)), FRAMES]
        names = [NAMES[(seed + k) % 4] for k in range(7)]
        spans = [(*edge, name) for edge, name in zip(pairwise(edges), names, strict=True)]
        return spans[:3] + spans[3 + seed % 2 :]
    spans = []
    for name in NAMES[: dice.randint(2, 4)]:
        edges = sorted(dice.sample(range(0, FRAMES, 3), 4))
        spans += [(*edges[:2], name), (*edges[2:], name)]
    return [*sorted(spans), (FRAMES - 1, FRAMES, "last")]


def shown(spans, frame):
    return sorted(name for first, stop, name in spans if first <= frame < stop)


def table(header, rows, mark=","):
    return "\n".join(mark.join(map(str, row)) for row in [header.split(","), *rows])


def seconds(spans):
    return [(first / FPS, stop / FPS, name) for first, stop, name in spans]


def changes(spans):
    return sorted({0, *(edge for span in spans for edge in span[:2])} - {FRAMES})


def timecode(frame):
    return f"00:00:{frame // FPS:02}:{frame % FPS:02}"


def workbook(track, spans):
    book = openpyxl.Workbook()
    for row in [("Start", "End", track), *seconds(spans)]:
        book.active.append(row)
    book.save("op.xlsx")


def elan(track, spans):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{40 * n}"/>' for n in range(FRAMES + 1)
    )
    annotations = "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{k}" TIME_SLOT_REF1="t{first}" '
        f'TIME_SLOT_REF2="t{stop}"><ANNOTATION_VALUE>{name}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
        for k, (first, stop, name) in enumerate(spans)
    )
    return (
        f"<ANNOTATION_DOCUMENT><HEADER/><TIME_ORDER>{slots}</TIME_ORDER>"
        f'<TIER TIER_ID="{track}">{annotations}</TIER></ANNOTATION_DOCUMENT>'
    )


def anvil(track, spans):
    elements = "".join(
        f'<el index="{k}" start="{a}" end="{b}"><attribute name="{track}">{name}</attribute></el>'
        for k, (a, b, name) in enumerate(seconds(spans))
    )
    return (
        f'<annotation><body><track name="t" type="primary">{elements}</track></body></annotation>'
    )


def cvat(body):
    meta = f"<task><start_frame>0</start_frame><stop_frame>{FRAMES - 1}</stop_frame></task>"
    return f"<annotations><meta>{meta}</meta>{''.join(body)}</annotations>"


def cvat_tags(track, spans):
    def tags(n):
        attribute = f'<tag label="x"><attribute name="{track}">{{}}</attribute></tag>'
        return "".join(map(attribute.format, shown(spans, n)))

    return cvat(f'<image id="{n}" name="frame_{n:06}">{tags(n)}</image>' for n in range(FRAMES))


def cvat_boxes(track, spans):
    box = f'<box frame="{{}}" outside="{{}}"><attribute name="{track}">{{}}</attribute></box>'
    return cvat(
        f'<track label="x">{box.format(first, 0, name)}{box.format(stop, 1, name)}</track>'
        for first, stop, name in spans
    )


def label_studio(track, spans):
    values = [{"ranges": [{"start": a + 1, "end": b}], "timelinelabels": [n]} for a, b, n in spans]
    result = [{"from_name": track, "value": value} for value in values]
    return json.dumps([{"data": {"video": "op.mp4"}, "annotations": [{"result": result}]}])


def via(track, spans):
    regions = {k: {"vid": "1", "z": s[:2], "av": {"1": s[2]}} for k, s in enumerate(seconds(spans))}
    project = {"project": {"vid_list": ["1"]}, "attribute": {"1": {"aname": track}}}
    project |= {"file": {"1": {"fname": "op.mp4"}}, "view": {"1": {"fid_list": ["1"]}}}
    return json.dumps(project | {"metadata": regions})


BORIS = (
    "Observation id,Time offset (s),Behavior,Behavioral category,Behavior type,Start (s),Stop (s)"
)
FORMS = {
    "intervals.csv": lambda t, s: table(f"start,end,{t}", seconds(s)),
    "milliseconds.tsv": lambda t, s: table(
        f"start_ms,end_ms,{t}", [(40 * a, 40 * b, n) for a, b, n in s], "\t"
    ),
    "unicode.txt": lambda t, s: table(f"start,end,{t}", seconds(s), "\t").encode("utf-16"),
    "timecodes.csv": lambda t, s: table(
        f"start,end,{t}", [(timecode(a), timecode(b), n) for a, b, n in s]
    ),
    "ranges.csv": lambda t, s: table(
        f"start_frame,end_frame,{t}", [(a, b - 1, n) for a, b, n in s]
    ),
    "starts.csv": lambda t, s: table(
        f"start,{t}", [(n / FPS, ";".join(shown(s, n))) for n in changes(s)]
    ),
    "frames.csv": lambda t, s: table(
        f"frame,{t}", [(n + 1, ";".join(shown(s, n))) for n in range(FRAMES)]
    ),
    "boris.csv": lambda t, s: table(
        BORIS, [("op", 100, n, t, "STATE", 100 + a, 100 + b) for a, b, n in seconds(s)]
    ),
    "op.xlsx": workbook,
    "op.eaf": elan,
    "op.anvil": anvil,
    "tags.xml": cvat_tags,
    "boxes.xml": cvat_boxes,
    "studio.json": label_studio,
    "via.json": via,
}


@pytest.mark.parametrize("track", ["phase", "event"])
@pytest.mark.parametrize("name", FORMS)
@pytest.mark.slow
def test_random_tracks_read_back_from_each_form_and_from_what_is_printed(video, name, track):
    Path("data").mkdir()
    Path("data/op.mp4").symlink_to(video)
    for seed in range(4):
        spans = random_track(track, seed)
        if content := FORMS[name](track, spans):
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        Path(name).replace(Path("data", name))
        rows = printed("data")
        read = [(FPS * float(a), FPS * float(b), n) for *_, a, b, n in (r.split(",") for r in rows)]
        assert {row.split(",")[1] for row in rows} == {track}
        for frame in range(FRAMES):
            nothing = [""] if track == "event" else []
            assert shown(read, frame + 0.001) == (shown(spans, frame) or nothing), (seed, frame)
        Path("again.csv").write_text(spirit("data", "labels", "data").stdout)
        assert printed("again.csv") == rows


def test_any_track_reads_back_with_its_unknown_time_and_needs_no_video():
    rows = [
        "'=op,event,0,12,",
        "'=op,event,12,16.4,a;b",
        "'=op,event,30,31,1",
        "'=op,step,2,3.25,dock",
        "'=op,gesture,1,2,g1",
        'op2,triplet,5,9,"hook,cut,duct"',
        "op2,event,0,4,",
    ]
    text = "\n".join(["video,track,start,end,label", *rows, ""])
    Path("labels.csv").write_text(text)
    assert sorted(spirit("data", "labels", ".").stdout.splitlines()) == sorted(text.splitlines())
    assert "'=op,phase,1,2,g1" in printed(".", *sets("data.columns.phase=gesture"))


@pytest.mark.parametrize("rate", [Fraction(1), Fraction(25), Fraction(30000, 1001)])
@pytest.mark.parametrize("fps", [1, 5])
def test_rows_for_frames_come_back_at_each_sample_as_the_loader_times_it(rate, fps):
    rng = np.random.default_rng(0)
    numbers = np.flatnonzero(rng.random(40_000) < 0.9)
    phases = rng.integers(-1, 3, len(numbers))
    events = rng.random((len(numbers), 3)) < 0.5
    video = Video("v", Path(), numbers, phases=phases, events=events, clock=Clock(rate))
    video = video.at_rate(min(fps, int(rate)))
    samples = range(int(40_000 / rate * video.label_fps) + 1)
    on_screen = {int((Fraction(k, video.label_fps) + Fraction(1, 2000)) * rate) for k in samples}
    rows = np.flatnonzero(np.isin(numbers, list(on_screen)))
    assert np.array_equal(video.numbers, numbers[rows])
    assert np.array_equal(video.ids("phase"), phases[rows])
    assert np.array_equal(video.flags("event", 3), events[rows])


def test_a_models_intervals_are_no_labels():
    video = Video(
        "v", Path(), tracks={"phase": Track.of([(0, 2, 0), (2, 4, 1, "model"), (4, 5, 1)])}
    )
    assert (video.numbers.tolist(), video.ids("phase").tolist()) == ([0, 1, 4], [0, 0, 1])
