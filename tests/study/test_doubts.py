"""Errors of durations and boundaries, and the reasons to doubt a case, on made-up phases."""

from pathlib import Path

import numpy as np
import pytest
from spirit.data.labels.course import Course
from spirit.data.records import Video
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.scores import Scores
from spirit.evaluation.tasks.phases.metrics import phase_results
from spirit.study.doubts import Doubt, Reason, doubt_of, doubt_row, read_doubts, write_doubts

NAMES = ["open", "free", "clip", "close"]
COURSE = Course.of([np.repeat(range(4), [60, 100 + 20 * k, 30, 60]) for k in range(4)], 4)


def test_errors_of_duration_and_boundaries():
    def pair(id, truth, predicted):
        video = Video(id, Path(id), np.arange(100), phases=np.repeat(range(3), truth))
        return Pair(video, None, np.repeat(range(3), predicted))

    pairs = [pair("a", [20, 10, 70], [17, 15, 68]), pair("b", [40, 20, 40], [50, 0, 50])]
    results = phase_results(pairs, NAMES)
    # 15%, 50% and 3%; 25%, 100% and 25%.
    assert results["duration_error"] == 0.25
    assert results["by_video"]["a"]["duration_error"] == pytest.approx(0.15)
    assert results["by_video"]["a"]["boundary_error"] == 2.5
    first, second, _, absent = results["by_class"]
    assert (first["start_error"], first["end_error"]) == (None, 6.5)
    assert (second["mean_duration_error"], second["duration_bias"]) == (0.75, -0.25)
    assert (second["start_error"], second["end_error"], second["missed"]) == (3, 2, 1)
    assert (absent["duration_error"], absent["videos"]) == (None, 0)


def doubt(order, lengths, confidence=1.0, unfamiliarity=1.0):
    values = np.eye(5, 4)[np.repeat(order, lengths)]
    values[:, 2] *= confidence
    times = np.arange(len(values))
    return doubt_of(Scores(times, times, values, 1, unfamiliarity), NAMES, COURSE)


USUAL = [0, 1, 2, 3], [50, 150, 40, 70]


@pytest.mark.parametrize(
    ("case", "text"),
    [
        (([0, 1, 3], [50, 150, 70]), "missing phase: clip"),
        (([2, 3], [40, 70]), "missing phase: open, free (the recording may start late)"),
        (([0, 1, 2], [50, 150, 9]), "missing phase: close (the recording may end early); odd len"),
        (([0, 1, 2, 1, 2, 3], [50, 99, 20, 50, 20, 70]), "odd order: free after clip at 0:02:49"),
        (([0, 1, 2, 3], [50, 150, 200, 70]), "odd length: clip lasts 0:03:20, usually 0:00:30"),
        ((*USUAL, 0.4), "low confidence in clip (40%)"),
        ((*USUAL, 1, 1.4), "unfamiliar pictures: it may be another kind of operation"),
        (([4, *USUAL[0]], [100, *USUAL[1]]), "unfamiliar pictures: 0:01:40 at the start or end"),
        (([4], [100]), "unfamiliar pictures: no operation was found"),
    ],
)
def test_each_reason_is_told_and_ranks_a_case_above_a_usual_one(case, text):
    usual, found = doubt(*USUAL), doubt(*case)
    assert (usual.value, usual.text) == (0, "")
    assert 0.1 < found.value <= 1 and found.text.startswith(text)
    assert len(found.reasons) == text.count(";") + 1


def test_cases_that_are_predicted_later_join_the_list_in_their_place():
    odd = Doubt(0.5, [Reason('a; "b", c', 0.3), Reason("d", 0.2)])
    path = Path("doubts.csv")
    write_doubts(path, {"=1": doubt_row(odd), "'t": (0.1, ""), "again": (1, "")})
    write_doubts(path, read_doubts(path) | {"007": (0.9, ""), "again": (0, "")})
    assert Path("doubts.csv").read_text("utf-8-sig").splitlines() == [
        "video,doubt,reasons",
        "007,0.9,",
        '\'=1,0.5,"a; ""b"", c; d"',
        "'t,0.1,",
        "again,0,",
    ]
