"""The page in a browser, over scores whose right rows are known."""

import csv
import shutil
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
from command import REPOSITORY, refused, results, spirit
from footage import colour_error, index_of, picture, write
from labelled import printed
from spirit.data.labels.classes import from_lists
from spirit.data.labels.course import Course
from spirit.data.readers import read_labels
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.reports.palette import class_colours
from spirit.evaluation.tasks import task_named
from spirit.loader import open_frames
from spirit.study.doubts import doubt_of
from spirit.study.review.copies import Copy, write_copy
from spirit.study.review.page import Page, Reviewed

PHASES = ["access", "cut", "close"]
HOSTILE = [
    "</script><script>alert(1)</script>",
    '<img src="x" onerror="alert(2)">',
    "=1+1",
    'a "b", c; {{ 7*7 }}',
    "胆囊 <!-- é",
]


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """Of 100 s at 25 fps, in which frame k spells k."""
    folder = tmp_path_factory.mktemp("copy")
    frames = [picture(k, 96, 48) for k in range(2500)]
    video = write(folder / "a.mp4", frames=frames, matrix="ITU709")
    times = Scores(np.arange(100), np.arange(100), None)
    write_copy(open_frames(video), times, folder / "copy.mp4", show_out_of_body=True)
    return folder / "copy.mp4"


@pytest.fixture
def page_of(copy, visit):
    def open_page(task, lists, values, labels=None, ids=("case1",), recording="first"):
        Path("review/videos").mkdir(parents=True, exist_ok=True)
        (played := Path("review/videos/copy.mp4")).write_bytes(copy.read_bytes())
        videos = [Reviewed(id, recording + id, Copy(played), values, labels) for id in ids]
        threshold = None if task == "phases" else 0.5
        classes = from_lists(lists, "test")
        page = Page(Path("review/index.html"), task_named(task), classes, threshold)
        for video in videos:
            page.add(video)
        page.save()
        return visit("review")

    return open_page


def three_phases():
    """They change at 30 s and 70 s. The model is unsure at 45-55 s, and less so at 80-90 s."""
    values = np.full((100, 3), 0.02)
    values[np.arange(100), np.repeat([0, 1, 2], [30, 40, 30])] = 0.96
    values[45:55] = 0.3, 0.4, 0.3
    values[80:90] = 0.2, 0.2, 0.6
    return values


PREDICTED = [(0, 30, "access", "model"), (30, 70, "cut", "model"), (70, 100, "close", "model")]


def test_a_click_shows_that_second_and_a_key_the_least_certain_stretch(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    page.click(0.635, ".model")
    assert index_of(page.picture()) == 63 * 25
    assert colour_error(page.picture()) < 12
    assert (page.text("clock"), page.text("caption")) == ("0:01:03 / 0:01:40", "cut")
    page.press("n")
    assert 43 <= index_of(page.picture()) / 25 <= 45
    page.press("n")
    assert 80 <= index_of(page.picture()) / 25 <= 81
    # What has been checked is passed over from then on.
    page.press("p", "Enter")
    page.page.reload()
    page.press("n")
    assert page.text("rank").startswith("2 of")


def test_corrections_can_be_undone_outlast_a_reload_and_are_marked(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    assert page.rows() == PREDICTED
    page.drag(0.3, 0.4)
    dragged = [PREDICTED[0], (30, 40, "access", "corrected"), (40, 70, "cut", "model")]
    assert page.rows() == [*dragged, PREDICTED[2]]
    page.click(0.85)
    page.page.click("#classes >> text=access")
    corrected = [*dragged, (70, 100, "access", "corrected")]
    page.page.reload()
    assert page.rows() == corrected
    page.press("Control+z", "Control+z")
    page.page.reload()
    assert page.rows() == PREDICTED
    page.press("Control+Shift+z", "Control+Shift+z")
    assert page.rows() == corrected
    # The folder is written again, by another model.
    page.page.close()
    assert corrected[-1] in page_of("phases", {"phases": PHASES}, three_phases() ** 2).rows()


def test_keys_and_selections_edit_phases_and_the_file_reads_back(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    page.drag(0.105, 0.195)
    page.press("Delete")
    page.click(0.655, ".ruler")
    page.press("b")
    page.click(0.905)
    page.press("s", "1")
    page.click(0.5)
    page.press("Enter")
    assert page.rows() == [
        (0, 10, "access", "model"),
        (10, 20, "", "corrected"),
        (20, 30, "access", "model"),
        (30, 65, "cut", "confirmed"),
        (65, 70, "close", "corrected"),
        (70, 90, "close", "model"),
        (90, 100, "access", "corrected"),
    ]
    dataset = read_labels(Path("downloads"), "table")
    (video,) = dataset.require_videos(["case1"])
    assert video.numbers.tolist() == [*range(30, 70), *range(90, 100)]
    names = np.repeat(["cut", "close", "access"], [35, 5, 10])
    assert [dataset.classes.phases[id] for id in video.ids("phase")] == names.tolist()
    assert ["nobody has checked" in problem.message for problem in dataset.problems] == [True]


def test_a_boundary_stops_at_its_neighbour(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    page.drag(0.3, 0.9)
    assert page.rows() == [PREDICTED[0], (30, 70, "access", "corrected"), PREDICTED[2]]


def test_a_labelled_video_starts_from_its_labels(page_of):
    labels = np.repeat([0, 2], [50, 50])[:, None] == np.arange(3)
    page = page_of("phases", {"phases": PHASES}, three_phases(), labels)
    assert page.rows() == [(0, 50, "access", "label"), (50, 100, "close", "label")]
    page.click(0.8)
    page.press("m")
    assert page.rows()[1:] == [(50, 70, "cut", "corrected"), (70, 100, "close", "confirmed")]


def test_overlapping_classes_are_moved_added_renamed_and_removed(page_of):
    triplets = ["grasper,hold,fat", "hook,burn,fat", "hook,burn,liver", "hook,hold,liver"]
    lists = {"instruments": ["grasper", "hook"], "verbs": ["hold", "burn"]}
    lists |= {"targets": ["fat", "liver"], "triplets": triplets}
    values = np.zeros((100, 4))
    values[10:60, 0], values[40:50, 1], values[70:80, 1], values[85:95, 2] = 0.9, 0.9, 0.9, 0.45
    page = page_of("triplets", lists, values)
    page.drag(0.1, 0.05, "[data-lane='0']")
    page.click(0.45, "[data-lane='1']")
    page.page.select_option("#relabel", label="hook, hold, liver")
    page.click(0.75, "[data-lane='1']")
    page.press("Delete")
    # The least certain stretch is one that the model nearly predicted.
    page.press("n", "3")
    assert page.rows() == [
        (5, 10, "grasper", "hold", "fat", "corrected"),
        (10, 60, "grasper", "hold", "fat", "model"),
        (40, 50, "", "", "", "corrected"),
        (40, 50, "hook", "hold", "liver", "corrected"),
        (70, 80, "", "", "", "corrected"),
        (85, 95, "hook", "burn", "liver", "corrected"),
    ]
    dataset = read_labels(Path("downloads"), "table", model_classes=from_lists(lists, "test"))
    # From 10 to 60 s a triplet is unchecked, so the set of them is unknown there.
    assert dataset.videos["case1"].flags("triplet", 4).sum(axis=0).tolist() == [5, 0, 10, 0]
    assert not any(problem.is_error for problem in dataset.problems)


@pytest.mark.parametrize("task", ["phases", "events"])
def test_names_stay_text_on_the_page_and_in_the_file(page_of, task):
    names = [name if task == "phases" else name.replace(";", "") for name in HOSTILE]
    values = np.eye(5)[np.arange(100) // 20]
    ids = ["=cmd <b>&", "b"]
    page = page_of(task, {task: names}, values, ids=ids)
    assert page.page.locator("#classes .name").all_text_contents() == names
    page.click(0.1)
    assert page.text("stretch-name") == page.text("caption") == names[0]
    assert page.page.locator("img, #videos b").count() == 0
    Path("saved").mkdir()
    text = page.save("saved", "#save-all").read_text()
    assert '"\'=1+1"' in text
    assert '"=' not in text
    dataset = read_labels(
        next(Path("saved").glob("*-to-*-reviewed.csv")), "table", with_predictions=True
    )
    assert dataset.ids == ids
    assert sorted(task_named(task).class_names(dataset.classes)) == sorted(names)


def test_a_browser_that_keeps_nothing_says_so(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    page.page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    page.press("2")
    assert "Press Save CSV" in page.text("warning")
    assert page.rows()[0] == (0, 30, "cut", "corrected")


def test_two_tabs_keep_each_others_corrections(page_of, visit):
    first, second = page_of("phases", {"phases": PHASES}, three_phases()), visit("review")
    first.press("2")
    second.page.wait_for_selector("#undo:enabled")
    second.click(0.9)
    second.press("2")
    assert [row[2] for row in second.rows()] == ["cut"] * 3


@pytest.mark.parametrize(("task", "count"), [("phases", 12), ("events", 40)])
def test_four_hours_can_be_corrected_to_the_second(page_of, task, count):
    random = np.random.default_rng(0)
    values = random.dirichlet(np.full(count, 0.03), 4 * 3600 // 5).repeat(5, axis=0)
    values[9000:9020] = 0
    values[9000:9020, 1] = 0.1 if task == "phases" else 0.5
    page = page_of(task, {task: [f"class {k}" for k in range(count)]}, values)
    assert Path("review/index.html").stat().st_size < 1.2e6
    assert page.page.locator("*").count() < 600
    page.press("n", "Delete")
    ((start, end, *_),) = [row for row in page.rows() if row[-1] == "corrected"]
    assert 9000 <= start < end <= 9020
    assert len(page.rows()) > 1500


def test_a_namesake_starts_afresh_and_the_first_keeps_its_edits_under_another_name(page_of):
    page_of("phases", {"phases": PHASES}, three_phases()).press("2")
    page = page_of("phases", {"phases": PHASES}, three_phases(), recording="another patient")
    assert page.rows() == PREDICTED
    page.page.select_option("#videos", label="case1-earlier-1")
    assert page.rows()[0] == (0, 30, "cut", "corrected")
    assert page.save(".", "#save-all").read_text().count('"case1",') == len(PREDICTED)
    # The first is reviewed again, and has its name back.
    page = page_of("phases", {"phases": PHASES}, three_phases())
    assert page.rows()[0] == (0, 30, "cut", "corrected")
    assert page.save().name.startswith("case1-phase-")


@pytest.mark.parametrize(("key", "source"), [("Enter", "confirmed"), ("Delete", "corrected")])
@pytest.mark.parametrize("task", ["phases", "events"])
def test_an_edit_stops_at_the_edges_of_the_view(page_of, task, key, source):
    page = page_of(task, {task: PHASES}, np.eye(3)[np.zeros(100, int)])
    page.click(0.405)
    page.press("+", "+")
    assert "0:00:30 to 0:00:55 (25 s, the part in view)" in page.text("stretch-about")
    page.press(key)
    rows = [(row[0], row[1], row[-1]) for row in page.rows()]
    assert rows == [(0, 30, "model"), (30, 55, source), (55, 100, "model")]


def test_a_class_a_comment_and_a_name_are_kept_and_read_back(page_of, visit):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    page.type("new-class", " CUT ")
    assert page.page.locator("#classes button").count() == 3
    page.type("new-class", '=bleeding, "arterial"')
    page.type("reviewer", "Dr <b>Ng")
    page.click(0.5)
    page.press("4")
    page.type("comment", "from the duct; 1 clip")
    page.page.reload()
    assert page.text("comments").startswith("0:00:50 from the duct")
    with page.save("data").open(encoding="utf-8-sig") as file:
        rows = [(r["phase"], r["reviewer"], r["comment"]) for r in csv.DictReader(file)]
    assert rows[1] == ('\'=bleeding, "arterial"', "Dr <b>Ng", "0:00:50 from the duct; 1 clip")
    assert rows[0] == ("access", "Dr <b>Ng", "") and not page.faults
    dataset = read_labels(Path("data"), "table")
    (video,) = dataset.require_videos(["case1"])
    ((start, end, id, *_),) = video.tracks["phase"].merged()
    assert (start, end, dataset.classes.phases[id]) == (30, 70, '=bleeding, "arterial"')
    assert list(video.tracks) == ["phase"]


def test_only_what_has_played_is_confirmed(page_of):
    page = page_of("phases", {"phases": PHASES}, three_phases())
    video = page.page.locator("video")

    def play(start, end):
        page.click(start / 100 + 0.004, ".model")
        page.picture()
        video.evaluate(
            """async (video, end) => {
                await video.play();
                while (!video.ended && video.currentTime < end)
                    await new Promise(done => setTimeout(done, 20));
                video.pause();
                await new Promise(done => setTimeout(done, 100));
            }""",
            end,
        )

    assert page.page.is_disabled("#confirm-watched")
    page.page.select_option("#speed", "16")
    play(60, 100)
    page.page.reload()
    page.page.click("#confirm-watched")
    assert page.text("confirm-watched") == "Confirm what I watched (40%)"
    assert [row for row in page.rows() if row[3] == "confirmed"] == [
        (60, 70, "cut", "confirmed"),
        (70, 100, "close", "confirmed"),
    ]
    page.page.select_option("#speed", "16")
    play(0, 61)
    assert page.text("confirm-watched") == "Confirm the whole case"
    page.page.click("#confirm-watched")
    assert page.rows() == [(*row[:3], "confirmed") for row in PREDICTED]


def test_the_most_doubted_case_is_first_and_its_missing_phase_is_offered_first(copy, visit):
    course = Course.of([np.repeat([0, 1, 2], [40, 10, 50])] * 3, 3)
    Path("review/videos").mkdir(parents=True)
    (played := Path("review/videos/copy.mp4")).write_bytes(copy.read_bytes())
    classes = from_lists({"phases": PHASES}, "test")
    page = Page(Path("review/index.html"), task_named("phases"), classes, None)
    for id, lengths in {"usual": [40, 10, 50], "uncut": [55, 0, 45]}.items():
        values = np.eye(3)[np.repeat([0, 1, 2], lengths)]
        doubt = doubt_of(Scores(np.arange(100), np.arange(100), values), PHASES, course)
        page.add(Reviewed(id, id, Copy(played), values, None, "run", doubt))
    page.save()
    page = visit("review")
    assert page.page.locator("#videos option").all_text_contents() == ["uncut", "usual"]
    assert page.text("reasons") == "missing phase: cut"
    page.press("n")
    assert page.text("stretch-about").startswith("0:00:45 to 0:01:05")
    page.page.select_option("#videos", "1")
    assert not page.page.is_visible("#doubt")


@pytest.mark.parametrize(
    ("name", "text"), [("c.json", '{"phases": ["access", "cut"]}'), ("c.txt", "access\n\ncut\n")]
)
def test_recordings_are_labelled_with_no_model(name, text, visit):
    Path(name).write_text(text)
    videos = write("a.mp4", 40, fps=2), write("b.mp4")
    spirit("label", *videos, "--classes", name, "--out", "out", "--show-out-of-body")
    page = visit("out")
    assert not page.page.is_visible("#next") and not page.page.locator(".model").count()
    page.press("ArrowRight", "1")
    page.click(0.41)
    page.press("2")
    page.click(0.91)
    page.press("Delete")
    assert index_of(page.picture()) == 36 and not page.faults
    page.save("data", "#save-all")
    dataset = read_labels(Path("data"), "table")
    assert (dataset.ids, dataset.problems) == (["a"], [])
    assert printed("data") == ["a,phase,1,8,access", "a,phase,8,18,cut"]


def test_events_are_labelled_with_no_model_and_a_task_must_be_chosen(visit):
    Path("c.json").write_text('{"phases": ["access"], "events": ["smoke", "blood"]}')
    command = "label", write("a.mp4", 40, fps=2), "--classes", "c.json", "--out", "out"
    assert "--task" in refused(*command)
    spirit(*command, "--task", "events", "--show-out-of-body")
    page = visit("out")
    page.press("ArrowRight", "2", "ArrowRight", "ArrowRight", "2")
    assert page.rows() == [(1, 3, "blood", "corrected")] and not page.faults
    # What is left on lasts only as far as the rater has got.
    page.press("1", "ArrowRight", "ArrowRight", "2")
    assert page.rows()[1:] == [(3, 6, "smoke", "corrected"), (5, 6, "blood", "corrected")]


def labelling(folder, classes, *options):
    """Write a page for 20 s of `data/a.mp4`."""
    Path("data").mkdir(exist_ok=True)
    if not Path("data/a.mp4").exists():
        write("data/a.mp4", 40, fps=2)
    Path("classes.txt").write_text("\n".join(classes))
    shown = "--show-out-of-body", "--classes", "classes.txt"
    spirit("label", "data/a.mp4", *shown, "--out", folder, *options)
    return folder


def mark(page, *presses):
    for second, key in presses:
        page.press_at((second + 0.5) / 20, key)


def test_a_key_starts_and_ends_a_tool_and_each_page_speaks_for_its_own_classes(visit):
    tools = visit(labelling("tools", ["hook", "clipper"], "--task", "events"))
    tools.type("reviewer", "Anna")
    # The earlier stretch of the hook is labelled last, and must not swallow the later one.
    mark(tools, (10, "1"), (12, "2"), (14, "1"), (16, "2"), (2, "1"), (5, "1"))
    tools.save("data")
    labelled = ["a,event,2,5,hook", "a,event,10,14,hook", "a,event,12,16,clipper"]
    assert printed("data") == labelled
    assert "only 45% of it was looked at" in refused("summary", "data", "--out", "out")
    tools.page.click("#confirm-all")
    mark(tools, (17, "2"), (18, "2"))
    tools.save("data")
    bleeding = visit(labelling("bleeding", ["bleeding"], "--task", "events"))
    bleeding.type("reviewer", "Anna")
    bleeding.page.click("#confirm-all")
    bleeding.save("data")
    found = printed("data")
    assert [row for row in found if row[-1] != ","] == [*labelled, "a,event,17,18,clipper"]
    assert found[-1] == "a,event,18,20,"
    # What is undone and saved again is gone, although the earlier file is still there.
    tools.press("Control+z", "Control+z")
    tools.save("data")
    assert "a,event,17,18,clipper" not in printed("data")


def test_a_rater_says_whether_the_operation_ended_or_only_the_labelling(visit):
    page = visit(labelling("out", ["cut"]))
    mark(page, (0, "1"), (16, "Delete"))
    assert page.rows() == [(0, 16, "cut", "corrected"), (16, 20, "", "confirmed")]
    page.press("Control+z")
    mark(page, (16, "u"))
    assert page.rows() == [(0, 16, "cut", "corrected")]


def test_a_name_outlasts_a_reload_but_not_a_new_visit_in_the_same_tab(visit):
    page = visit(labelling("out", ["cut", "sew"]))
    address = page.page.url.partition("#")[0]
    page.type("reviewer", "Anna")
    # Chromium does this by itself now and then, when the address changes during a reload.
    page.page.evaluate("() => history.replaceState(null, '')")
    page.page.reload()
    assert page.page.input_value("#reviewer") == "Anna"
    page.page.goto("about:blank")
    page.page.goto(address)
    assert page.page.input_value("#reviewer") == ""
    page.page.reload()
    assert page.page.input_value("#reviewer") == ""


def test_raters_do_not_see_each_other_and_their_files_stay_apart(visit):
    page = visit(labelling("out", ["cut", "sew"]))
    mark(page, (0, "1"), (8, "2"))
    # Work that is begun without a name is the named person's.
    page.type("reviewer", "Anna")
    page.page.reload()
    first, again = page.save("data"), page.save("data")
    with first.open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    saved = datetime.fromisoformat(row["saved"].replace("Z", "+00:00"))
    assert row["reviewer"] == "Anna" and first != again
    assert abs((datetime.now(timezone.utc) - saved).total_seconds()) < 600
    page.type("reviewer", "Ben")
    assert page.rows() == [(0, 20, "", "model")] and "under the name Anna" in page.text("who")
    mark(page, (0, "1"), (11, "2"))
    page.save("data")
    page = visit("out")
    assert page.rows() == [(0, 20, "", "model")]
    page.page.click("text=Continue as Anna")
    assert page.rows() == [(0, 8, "cut", "corrected"), (8, 20, "sew", "corrected")]
    colour = page.page.locator(".swatch").last.evaluate("swatch => swatch.style.background")
    assert colour == "rgb({}, {}, {})".format(*bytes.fromhex(class_colours(2)[1][1:]))
    assert "spirit agreement" in refused("data", "labels", "data")


def test_differences_in_tools_are_settled_one_class_at_a_time(visit):
    page = visit(labelling("out", ["hook", "clipper"], "--task", "events"))
    for name, hook_ends, clipper_ends in (("Anna", 6, 6), ("Ben", 9, 9)):
        page.type("reviewer", name)
        mark(page, (2, "1"), (2, "2"), (hook_ends, "1"), (clipper_ends, "2"))
        page.page.click("#confirm-all")
        page.save("data")
    spirit("agreement", "data", "--settle", "settling", "--show-out-of-body")
    page = visit("settling")
    assert page.page.locator("#classes .name").all_inner_texts() == ["hook", "clipper"]
    page.press("n", "m", "Enter")
    assert page.page.is_disabled("#undo") and "who is right" in page.text("rank")
    page.press("n", "n")
    assert "Still to settle: a." in page.text("rank")
    page.press("n")
    page.page.click("text=Ben is right")
    page.save("data")
    assert "spirit agreement" in refused("data", "labels", "data")
    page.press("n")
    page.page.click("text=Anna is right")
    page.save("data")
    found = [row for row in printed("data") if row[-1] != ","]
    assert sorted(found) == ["a,event,2,6,clipper", "a,event,2,9,hook"]
    assert [own["settled"] for own in results("agreement", "data")["differences"]] == [True]
    command = "label", "data/a.mp4", "--classes", "classes.txt", "--task", "events"
    assert "a folder of its own" in refused(*command, "--out", "settling")


def test_work_that_a_released_page_stored_in_the_browser_opens_in_todays(visit):
    stored = REPOSITORY / "tests/stored/v3"
    shutil.copytree(stored / "review", "review")
    page = visit("review")
    page.type("reviewer", "Anna")
    page.press("Delete")
    then = page.rows()
    page.page.close()
    added = stored / "data/b.mp4", "--out", "review", "--no-labels", "--show-out-of-body"
    spirit("review", stored / "phases", *added)
    page = visit("review")
    page.open("a")
    assert then[0][2:] == ("", "corrected") and page.rows() == then
    assert page.page.input_value("#reviewer") == "Anna"
