import html
import json
from importlib import metadata
from pathlib import Path

import numpy as np
from command import results, sets, spirit
from spirit.data.labels.classes import published
from spirit.data.records import Classes, Video
from spirit.evaluation.predictions.scores import Prediction
from spirit.evaluation.reports.cautions import caution_lines, cautions
from spirit.evaluation.reports.report import write_report
from spirit.evaluation.reports.terminal import results_text
from spirit.evaluation.rules import Rules
from spirit.evaluation.scoring import Origin, score_predictions
from spirit.evaluation.tasks import task_named

TRUTH = np.repeat([0, 1, 2], [2, 6, 2])


def evaluated(said, train_counts=(), mode="online", id="v"):
    video = Video(id, Path(), np.arange(10), phases=TRUTH)
    prediction = Prediction(Path(), np.arange(10), None, np.array(said))
    classes = Classes(phases=("a", "b", "c", "absent"))
    origin = Origin("test of listed", mode=mode, train_counts=train_counts)
    return score_predictions([(video, prediction)], classes, task_named("phases"), Rules(), origin)


def scored(*arguments, **options):
    return evaluated(*arguments, **options).results


def test_a_sound_model_gets_no_caution():
    results = scored(TRUTH)
    assert cautions([results | {"clip_classifier": {"accuracy": 1, "jaccard": 1}}]) == []
    assert "poor-results" not in results_text(results)


def test_the_terminal_and_the_report_say_what_a_model_loses_to_and_never_predicts():
    results = (evaluation := evaluated([0] * 10)).results
    results["clip_classifier"] = {"accuracy": 0.1, "jaccard": 0.5}
    write_report(Path("r.html"), "", evaluation)
    page = html.unescape(Path("r.html").read_text())
    for text in (results_text(results), page):
        assert "clip classifier, which sees no sequence: Jaccard 6.7 against 50.0." in text
        assert "commonest class: accuracy 20.0 against 60.0, and Jaccard 6.7 against 20.0." in text
        assert 'never predicted: "b", "c".' in text
        assert "docs/guides/poor-results.md" in text
        assert "Tested on the 1 video in data.test (10 frames)." in text
    assert results["versions"]["numpy"] == np.__version__
    assert f"torch {metadata.version('torch')}" in page


def test_the_commonest_phase_is_that_of_training_where_that_is_known():
    commonest = scored(TRUTH, train_counts=[1, 2, 9, 0])["commonest_phase"]
    assert (commonest["name"], commonest["accuracy"]) == ("c", 0.2)


def test_folds_are_judged_by_their_mean():
    found = cautions([scored(TRUTH), scored([0] * 10)])
    assert found == ['Labelled but never predicted in 1 of 2 runs: "b", "c".']


def test_each_class_has_its_own_count_of_runs_that_never_predict_it():
    found = cautions([scored([1] * 10), scored([0] * 2 + [1] * 8)])
    assert found[-1] == 'Labelled but never predicted in 2 of 2 runs: "c"; in 1 of 2 runs: "a".'


def test_rows_that_cannot_be_set_against_each_other_get_a_caution():
    def said(**other):
        return " ".join(caution_lines({"A": [scored(TRUTH)], "B": [scored(TRUTH, **other)]}))

    assert said() == ""
    assert "of B are offline" in said(mode="offline")
    assert "of B do not say" in said(mode="unknown")
    assert "different videos" in said(id="w")


def test_a_triplet_that_never_passes_the_threshold_is_named():
    classes, truth = published("cholect50"), np.eye(100, dtype=bool)[[3, 7]]
    video = Video("v", Path(), np.arange(2), truth)
    videos = [(video, Prediction(Path(), np.arange(2), truth * [[0.9], [0.4]]))]
    results = score_predictions(
        videos, classes, task_named("triplets"), Rules(), Origin("")
    ).results
    assert results["never_predicted"] == [classes.ontology.names("ivt")[7]]


def test_a_score_from_the_selecting_videos_says_so(triplets, triplet_run):
    assert "selected the epoch" not in (triplet_run / "eval/test/report.html").read_text()
    trained = spirit(*triplets, *sets("data.test=[]"), "--out", "run").stdout
    again = spirit("eval", triplet_run, "--split", "val", "--out", "val").stdout
    for text in (trained, again, Path("val/report.html").read_text()):
        assert "videos that selected the epoch (C2V2)" in text
    assert "own, selected the epoch" in spirit("table", "run").stdout
    assert json.loads(Path("val/results.json").read_text())["protocol"]["selected_on"] == ["C2V2"]


def test_validation_videos_do_not_select_the_last_epoch(triplets):
    found = results(*triplets, *sets("data.test=[]", "train.select=last"), "--out", "run")
    assert found["protocol"]["selected_on"] == []
