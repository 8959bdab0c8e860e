"""`spirit agreement`, against scikit-learn and sums that can be done by hand."""

from pathlib import Path

import numpy as np
import pytest
from command import refused, results, sets, spirit
from labelled import write_files
from sklearn.metrics import cohen_kappa_score

TWO_RATERS = """video,start,end,phase,annotator
a,0,10,cut,Anna
a,10,30,<b>sew,Anna
a,0,14,cut,Ben
a,14,30,<b>sew,Ben
b,0,10,cut,Anna
b,10,30,<b>sew,Anna
b,0,8,cut,Ben
b,8,30,<b>sew,Ben
c,0,30,cut,Anna
"""


@pytest.mark.parametrize("seed", range(3))
def test_kappa_of_phases_is_over_the_seconds_that_both_labelled(seed):
    random = np.random.default_rng(seed)
    ids = {rater: random.integers(-1, 3, (2, 40)) for rater in ("anna", "ben", "carla")}
    for rater, videos in ids.items():
        for k, seconds in enumerate(videos):
            rows = [f"{t},{t + 1},p{id}\n" for t, id in enumerate(seconds) if id >= 0]
            write_files({f"{rater}/v{k}.csv": "start,end,phase\n" + "".join(rows)})
    found = results("agreement", ".")
    assert found["raters"] == list(ids) and len(found["pairs"]) == 3
    expected = []
    for pair in found["pairs"]:
        first, second = ids[pair["first"]], ids[pair["second"]]
        both = (first >= 0) & (second >= 0)
        expected.append(cohen_kappa_score(first[both], second[both]))
    assert [pair["kappa"] for pair in found["pairs"]] == pytest.approx(expected)
    assert found["kappa"] == pytest.approx(np.mean(expected))


def test_kappa_of_events_is_each_classs_over_the_time_that_both_looked_at():
    rows = "a,2,9,hook,Anna\na,0,3,blood,Anna\na,4,12,hook,Ben\na,12,20,,Ben\na,25,30,hook,Anna"
    write_files({"labels.csv": f"video,start,end,event,annotator\n{rows}"})
    found, seconds = results("agreement", "."), np.arange(20)
    hook = cohen_kappa_score((seconds >= 2) & (seconds < 9), (seconds >= 4) & (seconds < 12))
    by_class = {row["class"]: row["kappa"] for row in found["pairs"][0]["by_class"]}
    assert by_class == pytest.approx({"blood": 0, "hook": hook})
    assert found["kappa"] == pytest.approx(hook / 2)


def test_durations_boundaries_and_timelines_are_compared():
    write_files({"labels.csv": TWO_RATERS}, "data")
    found = results("agreement", "data", "--out", "out")
    cut, sew = found["pairs"][0]["by_class"]
    assert (cut["duration_difference"], cut["duration_absolute_difference"]) == (1, 3)
    assert (sew["start_absolute_difference"], sew["end_difference"]) == (3, 0)
    differences = [(own["video"], own["start"], own["end"]) for own in found["differences"]]
    assert differences == [("a", 10, 14), ("b", 8, 10)] and found["rated_once"] == ["c"]
    page = Path("out/agreement.html").read_text()
    assert page.count("<img") == 2 and "<b>" not in page
    assert "A" * 28 + "B" * 32 in spirit("agreement", "data").stdout


def test_dropped_videos_are_left_out_and_mistakes_are_explained():
    write_files({"labels.csv": TWO_RATERS}, "data")
    assert results("agreement", "data", *sets("data.drop=[a]"))["videos"] == ["b"]
    assert "two raters" in refused("agreement", "data", *sets("data.drop=[a,b]"))
    assert "does not use data.test" in refused("agreement", "data", *sets("data.test=[a]"))
    assert "no labels for events" in refused("agreement", "data", "--task", "events")
    assert "no video file" in refused("agreement", "data", "--settle", "out")


def test_one_folder_holds_the_results_of_phases_and_of_events():
    events = "video,start,end,event,annotator\na,2,9,hook,Anna\na,4,9,hook,Ben"
    write_files({"phases.csv": TWO_RATERS, "events.csv": events}, "data")
    spirit("agreement", "data", "--out", "out")
    spirit("agreement", "data", "--task", "events", "--out", "out")
    assert "Agreement on phases" in Path("out/agreement.html").read_text()
    assert "Agreement on events" in Path("out/agreement-events.html").read_text()
