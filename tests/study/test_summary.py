import csv
import stat
import statistics
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from command import refused, sets, spirit
from footage import write
from labelled import write_files
from PIL import Image
from scipy import stats
from spirit.data.records import Classes
from spirit.evaluation.predictions.about import About, write_about
from spirit.evaluation.predictions.phases import write_phases
from spirit.evaluation.predictions.scores import Scores
from spirit.storage.outputs import Outputs
from spirit.study.doubts import write_doubts
from spirit.study.summary.group_differences import Difference

LABELS = """video,start,end,phase
a1,0,60,cut
a2,0,30,cut
a2,40,50,=sew
b,0,1:40,cut
b,1:40,2:00,=sew
b,2:00,2:20,cut
c,0,600,cut
d,0,45,cut
"""
VIDEOS = """video,case,surgeon,date
a1,17,Müller,4 Mar 2024
a2,17,Müller,4 Mar 2024
b,18,müller,2024-03-30
c,19,Ng,2024-11-02
"""


def table(name):
    with Path("out", name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def labelled():
    Path("data").mkdir()
    Path("data/labels.csv").write_text(LABELS)
    Path("data/videos.csv").write_text(VIDEOS)


def test_durations_add_up_within_a_case_and_are_grouped(labelled):
    result = spirit("summary", "data", "--by", "surgeon", "--out", "out")
    cases = [(row["case"], row["cut"], row["'=sew"], row["(total)"]) for row in table("cases.csv")]
    assert cases == [
        ("17", "90", "10", "100"),
        ("18", "120", "20", "140"),
        ("19", "600", "0", "600"),
        ("d", "45", "0", "45"),
    ]
    rows = {(row["surgeon"], row["class"]): row for row in table("summary.csv")}
    assert rows["Müller", "cut"]["median_s"] == "105.0"
    assert rows["unknown", "cut"]["sd_s"] == rows["Ng", "'=sew"]["median_with_it_s"] == ""
    sew = rows["all cases", "'=sew"]
    assert (sew["cases"], sew["cases_with_it"], sew["median_s"]) == ("4", "2", "5.0")
    assert sew["median_with_it_s"] == "15.0"
    cut = [float(rows["all cases", "cut"][key]) for key in ("q1_s", "median_s", "q3_s", "sd_s")]
    quartiles = statistics.quantiles([90, 120, 600, 45], method="inclusive")
    assert cut == pytest.approx([*quartiles, statistics.stdev([90, 120, 600, 45])], abs=0.01)
    assert "No surgeon is known for d" in result.stderr
    assert Image.open("out/durations.png").width > 800


def test_predictions_numbered_in_frames_are_grouped_by_month(labelled):
    seconds = np.arange(100)
    videos = {
        id: Scores(25 * seconds, seconds, np.eye(2)[(seconds >= change).astype(int)])
        for id, change in (("B", 30), ("c", 80))
    }
    write_phases(Path("predicted"), videos, About(Classes(phases=["cut", "sew"])))
    spirit("summary", "predicted", "--videos", "data/videos.csv", "--by", "date", "--out", "out")
    medians = [(row["date"], row["median_s"]) for row in table("summary.csv")[::3]]
    assert medians == [("2024-03", "30.0"), ("2024-11", "80.0"), ("all cases", "55.0")]


def test_a_persons_labels_replace_predictions_where_there_are_some(labelled):
    seconds = np.arange(200)
    videos = dict.fromkeys(["b", "new"], Scores(seconds, seconds, np.ones((200, 1))))
    write_phases(Path("predicted"), videos, About(Classes(phases=["cut"])))
    spirit("summary", "predicted", "--corrections", "data", "--out", "out")
    cases = {r["case"]: (r["cut"], r["'=sew"], r["(source)"]) for r in table("cases.csv")}
    assert cases == {"18": ("180", "20", "partly model"), "new": ("200", "0", "model")}


def test_a_doubt_is_not_stated_of_labels_that_have_corrected_it(labelled):
    lengths = {"b": 200, "d": 45, "new": 200}
    videos = {id: Scores(np.arange(n), np.arange(n), np.ones((n, 1))) for id, n in lengths.items()}
    write_phases(Path("predicted"), videos, About(Classes(phases=["cut"])))
    outputs = Outputs("predict")
    outputs.file(doubts := Path("predicted/doubts.csv"))
    with outputs.guarding():
        write_doubts(doubts, dict.fromkeys(lengths, (0.5, "missing phase: sew")))
    spirit("summary", "predicted", "--corrections", "data", "--out", "out")
    assert {row["case"]: row["(doubt)"] for row in table("cases.csv")} == {
        "18": "before any corrections: missing phase: sew",
        "d": "",
        "new": "missing phase: sew",
    }


def test_a_phase_that_a_file_of_segments_never_has_lasts_no_time():
    Path("segments.csv").write_text("video,start,end,phase,score,source\nop,0,9,cut,0.9,model\n")
    write_about(Path("segments.csv"), About(Classes(phases=["cut", "sew"])))
    spirit("summary", "segments.csv", "--out", "out")
    assert [(row["cut"], row["sew"]) for row in table("cases.csv")] == [("9", "0")]


def test_mistakes_are_explained(labelled):
    assert "--videos" in refused("summary", "data", "--by", "centre", "--out", "out")
    assert "names a folder" in refused("summary", "data", "--out", "out.csv")
    assert "taken for labels" in refused("summary", "data/labels.csv", "--out", "data")
    assert "no labels for events" in refused("summary", "data", "--task", "events", "--out", "out")
    Path("scores.csv").write_text('"video","frame","second","cut"\n"a",0,0,1\n')
    assert "--segments" in refused("summary", "scores.csv", "--out", "out")


def test_real_phases_last_as_their_rows_say(real_data):
    spirit("summary", real_data / "cholec80-timelapse", "--out", "out")
    wanted = defaultdict(int)
    with (real_data / "cholec80-timelapse/phases.csv").open() as file:
        for row in csv.DictReader(file):
            wanted[Path(row["video"]).stem, row["phase"]] += int(row["end"]) - int(row["start"])
    cases = {row["case"]: row for row in table("cases.csv")}
    assert {(id, phase): int(cases[id][phase]) for id, phase in wanted} == wanted


def test_two_groups_of_any_column_are_compared():
    seconds = {"attending": [300, 360, 420, 330], "resident": [500, 640, 560], "": [100]}
    cases = [(group, length) for group, lengths in seconds.items() for length in lengths]
    Path("data").mkdir()
    rows = [f"v{k},0,{length},cut\nv{k},900,960,sew\n" for k, (_, length) in enumerate(cases)]
    Path("data/labels.csv").write_text("video,start,end,phase\n" + "".join(rows))
    rows = [f"v{k},{group},{k % 3}\n" for k, (group, _) in enumerate(cases)]
    Path("data/videos.csv").write_text("video,Level,team\n" + "".join(rows))
    result = spirit("summary", "data", "--by", "level", "--out", "out")
    assert "resident less attending" in result.stdout
    cut, sew, _ = table("differences.csv")
    # By hand: the variances are 2625 and 4933.3.
    error = (2625 / 4 + 14800 / 3 / 3) ** 0.5
    freedom = error**4 / ((2625 / 4) ** 2 / 3 + (14800 / 9) ** 2 / 2)
    difference, reach = 1700 / 3 - 352.5, error * stats.t.ppf(0.975, freedom)
    p = 2 * stats.t.sf(difference / error, freedom)
    found = [
        float(cut[key]) for key in ("difference_s", "low_s", "high_s", "p", "p_holm", "p_rank")
    ]
    expected = [difference, difference - reach, difference + reach, p, 2 * p, 2 / 35]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert (float(sew["difference_s"]), sew["p"]) == (0, "")
    spirit("summary", "data", "--by", "team", "--out", "out")
    assert not Path("out/differences.csv").exists()


def test_events_are_measured_within_phases_and_a_case_without_one_has_none():
    phases = "".join(f"{id},0,50,cut\n{id},50,100,sew\n" for id in "abcd")
    events = "a,10,20,blood\na,40,60,blood\nb,0,100,hook\nc,70,74,blood\nd,80,86,blood\n"
    files = {"phases.csv": f"video,start,end,phase\n{phases}"}
    files["videos.csv"] = "video,level\na,attending\nb,attending\nc,resident\nd,resident"
    write_files(files, "data")
    write_files({"events.csv": f"video,start,end,event\n{events}"}, "other")
    within = "--task", "event", "--within", "phases", "--by", "level"
    spirit("summary", "data", "other/events.csv", *within, "--out", "out")
    lines = Path("out/measures.csv").read_text("utf-8-sig").splitlines()
    assert lines[:3] == [
        "case,class,within,seconds,count,first",
        "a,blood,cut,20,2,10",
        "a,blood,sew,10,1,50",
    ]
    assert "b,blood,sew,0,0," in lines and len(lines) == 17
    rows = {(r["class"], r["within"], r["measure"]): r for r in table("differences.csv")}
    found = [rows[("blood", *key)]["difference_s"] for key in (("", "seconds"), ("sew", "count"))]
    assert found == ["-10.0", "0.5"]
    first = rows["blood", "sew", "first"]
    assert (first["cases_first"], first["difference_s"]) == ("1", "25.0")
    for name in ("durations", "within", "timelines"):
        assert ElementTree.parse(f"out/{name}.svg").getroot().tag.endswith("svg")
    assert Path("out/within.pdf").read_bytes().startswith(b"%PDF")
    assert "Within each phase" in Path("out/summary.html").read_text()
    assert "no such track" in refused("summary", "other", *within[:4], "--out", "out")


def test_a_case_that_was_partly_looked_at_or_dropped_is_excluded_and_listed():
    Path("data").mkdir()
    ends = {"whole": (10, 19), "stopped": (8, 10), "no-closure": (15, 15), "dropped": (5, 20)}
    rows = ["video,start,end,phase", "first-half,0,5,cut", "first-half,5,9,sew"]
    for id, (cut, sew) in ends.items():
        write(f"data/{id}.mp4", 20, fps=1)
        rows += [f"{id},0,{cut},cut", f"{id},{cut},{sew},sew"]
    videos = "video,case\nfirst-half,7\nsecond-half,7\nunlabelled,"
    write_files({"labels.csv": "\n".join(rows), "videos.csv": videos}, "data")
    command = "summary", "data", *sets("data.drop=[Dropped.MP4]"), "--out", "out"
    spirit(*command)
    assert [row["case"] for row in table("cases.csv")] == ["whole"]
    assert {row["case"]: row["excluded_as"] for row in table("exclusions.csv")} == {
        **dict.fromkeys(["7", "no-closure", "stopped"], "only partly looked at"),
        **{"dropped": "set aside", "unlabelled": "not labelled"},
    }
    assert "only a part" in spirit(*command, "--allow-partial").stdout
    assert len(table("cases.csv")) == 4
    assert "did you mean whole" in refused(*command, *sets("data.drop=[whloe]"))
    assert "does not use data.split" in refused(*command, *sets("data.split=random"))


def test_a_class_that_nobody_looked_for_in_a_case_is_unknown_there():
    header = "video,start,end,event,source,reviewer,page,classes\n"
    review = header + 'a,0,4,blood,corrected,Anna,label,"[""blood""]"\na,4,9,,confirmed,Anna,label,'
    tools = "video,start,end,event\na,0,9,hook\nb,0,9,hook"
    write_files({"tools.csv": tools, "blood.csv": review}, "data")
    spirit("summary", "data", "--out", "out")
    assert [(row["hook"], row["blood"]) for row in table("cases.csv")] == [("9", "4"), ("9", "")]


def test_every_case_has_its_facts_and_only_those_asked_for_are_written():
    videos = "video,level,patient,MRN,team\nb,resident,Doe,8841201,red\nnew,attending,Roe,8841202,"
    write_files({"labels.csv": "video,start,end,phase\nb,0,9,cut", "videos.csv": videos}, "data")
    Path("data/videos.csv").chmod(0o600)
    scores = Scores(np.arange(9), np.arange(9), np.ones((9, 1)))
    write_phases(Path("p"), dict.fromkeys(["b", "new"], scores), About(Classes(phases=["cut"])))
    asked = "--by", "level", "--column", "team"
    spirit("summary", "p", "--corrections", "data", *asked, "--out", "out")
    found = [(row["case"], row["level"], row["team"]) for row in table("cases.csv")]
    assert found == [("b", "resident", "red"), ("new", "attending", "")]
    for path in Path("out").glob("*.*"):
        if path.suffix in (".csv", ".html"):
            assert "88412" not in path.read_text() and ">Doe" not in path.read_text()
        if path.suffix != ".jsonl":
            assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_model_has_looked_at_the_whole_video_and_a_config_gives_the_exclusions():
    segments = "".join(f"{id},2,6,4,blood,0.9,model\n" for id in "abc")
    write_files({"found.csv": f"video,start,end,duration,event,score,source\n{segments}"})
    write_files({"data/labels.csv": "video,start,end,event\na,1,2,blood"})
    write_files({"my.toml": '[data]\nroot = "data"\nformat = "table"\ndrop = ["c"]'})
    spirit("summary", "found.csv", "--corrections", "my.toml", "--out", "out")
    found = [(row["case"], row["blood"], row["(source)"]) for row in table("cases.csv")]
    assert found == [("a", "1", "labels"), ("b", "4", "model")]


def test_the_model_fills_unfinished_time_but_not_time_that_has_no_phase():
    rows = "ended,0,16,cut,corrected\nended,16,20,,confirmed\nunfinished,0,16,cut,corrected"
    write_files({"saved.csv": f"video,start,end,phase,source\n{rows}"}, "data")
    scores = Scores(np.arange(20), np.arange(20), np.ones((20, 1)))
    videos = dict.fromkeys(["ended", "unfinished"], scores)
    write_phases(Path("p"), videos, About(Classes(phases=["cut"])))
    spirit("summary", "p", "--corrections", "data", "--out", "out")
    found = [(row["cut"], row["(source)"]) for row in table("cases.csv")]
    assert found == [("16", "labels"), ("20", "partly model")]


def test_joined_videos_are_named_and_must_agree_on_the_compared_column():
    labels = "video,start,end,phase\na,0,9,cut\nb,0,5,cut"
    videos = "video,level,patient\na,resident,anon\nb,attending,anon"
    write_files({"labels.csv": labels, "videos.csv": videos}, "data")
    command = "summary", "data", "--out", "out"
    assert "differ in their level" in refused(*command, "--by", "level")
    assert "have patient, level; did you mean level? List" in refused(*command, "--by", "levle")
    for said in (spirit(*command).stdout, Path("out/summary.html").read_text()):
        assert "one operation: a + b" in said and "a column `case`" in said
    videos = "video,level,patient,case\na,resident,anon,1\nb,attending,anon,2"
    write_files({"videos.csv": videos}, "data")
    said = spirit(*command, "--by", "level").stdout
    assert len(table("cases.csv")) == 2 and "one operation" not in said and "0 tests" not in said


def test_the_rank_test_is_exact_or_repeatable_in_small_groups():
    # Of the 924 and the 6 ways to split these cases, two are as extreme.
    assert Difference.of(np.full(6, 1.0), np.full(6, 2.0)).p_rank == pytest.approx(2 / 924)
    assert Difference.of(np.zeros(2), np.array([3.0, 5])).p_rank == pytest.approx(2 / 6)
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    p = Difference.of(first, second).p_rank
    assert p == Difference.of(first[::-1], second).p_rank
    assert p == pytest.approx(stats.mannwhitneyu(first, second, method="exact").pvalue, abs=0.03)


def predicted_and_labelled(labels, phases=("cut", "sewing up")):
    """Predict 100 s of `a` and `b`, with a folder `fixes` for corrections."""
    seconds = np.arange(100)
    scores = Scores(seconds, seconds, np.eye(2)[(seconds >= 50).astype(int)])
    write_phases(Path("predicted"), dict.fromkeys("ab", scores), About(Classes(phases=phases)))
    write_files({"fixes/labels.csv": f"video,start,end,phase\n{labels}\n"})
    return "summary", "predicted", "--corrections", "fixes", "--out", "out"


@pytest.mark.parametrize("typed", ["Sewing", "sewing upp"])
def test_a_correction_does_not_become_a_new_phase_by_a_slip(typed):
    command = predicted_and_labelled(f"a,40,100,{typed}")
    assert "spell them alike" in refused(*command)
    write_files({"fixes/classes.json": f'{{"phases": ["cut", "{typed}"]}}'})
    assert "that the model lacks" in spirit(*command).stderr


def test_labels_past_the_end_of_the_recording_are_not_counted():
    command = predicted_and_labelled("a,2,40,cut")
    write("fixes/a.mp4", 20, fps=1)
    assert "up to 40 s, but its recording lasts 20 s" in refused(*command)


def test_tables_that_disagree_are_refused_and_a_named_one_replaces_their_columns():
    command = *predicted_and_labelled("a,0,10,cut"), "--by", "level"
    write_files({"predicted/videos.csv": "video,patient,level\na,Ng,junior\nb,Li,junior\n"})
    write_files({"fixes/videos.csv": "video,level\na,senior\n"})
    assert "is junior in" in refused(*command)
    write_files({"mine.csv": "video,case,level\na,S1,expert\nb,S2,\n"})
    spirit(*command, "--videos", "mine.csv")
    assert [(row["case"], row["level"]) for row in table("cases.csv")] == [
        ("S1", "expert"),
        ("S2", ""),
    ]
    write_files({"mine.csv": "video,level\na,expert\na,novice\n"})
    assert "gives a a second level" in refused(*command, "--videos", "mine.csv")


def test_a_further_exclusion_adds_to_the_earlier_ones(labelled):
    def counted(source, *lists):
        spirit("summary", source, *sets(*(f"data.drop={ids}" for ids in lists)), "--out", "out")
        return [row["case"] for row in table("cases.csv")]

    write_files({"c.toml": 'task = "phases"\n[data]\nroot = "data"\nformat = "table"\ndrop = "b"'})
    assert counted("data", "[b]", "c") == counted("c.toml", "[c]") == ["17", "d"]
    assert counted("c.toml", "[]") == ["17", "18", "19", "d"]


def test_a_named_table_neither_splits_nor_joins_the_cases_that_it_says_nothing_of(labelled):
    def cases(named):
        write_files({"mine.csv": named})
        spirit("summary", "data", "--videos", "mine.csv", "--out", "out")
        return [row["case"] for row in table("cases.csv")]

    assert cases("video,case\nb,S2\n") == ["17", "19", "d", "S2"]
    assert cases("video,patient\na1,anon\na2,anon\nb,anon\nc,anon\n") == ["17", "18", "19", "d"]
