import html
import json
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from command import sets, spirit
from spirit.config.settings import for_dataset
from spirit.data.classes import published
from spirit.data.records import Classes, Video
from spirit.evaluation.pairs import Pair
from spirit.evaluation.reports.cautions import cautions
from spirit.evaluation.reports.report import write_report
from spirit.evaluation.reports.results import Origin, evaluate, selecting_videos
from spirit.evaluation.reports.summaries import as_text
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import task_named

TRUTH = np.repeat([0, 1, 2], [2, 6, 2])
ORIGIN = Origin("test", False, "online")


def scored(said, train_counts=()):
    pair = Pair(Video("v", Path(), np.arange(10), phases=TRUTH), None, np.array(said))
    classes = Classes(phases=("a", "b", "c", "absent"))
    return evaluate([pair], classes, task_named("phases"), Rules(), ORIGIN, train_counts), [pair]


def test_a_sound_model_gets_no_caution():
    results, _ = scored(TRUTH)
    assert cautions([results | {"clip_classifier": {"accuracy": 1, "jaccard": 1}}]) == []
    assert "poor-results" not in as_text(results)


def test_the_terminal_and_the_report_say_what_a_model_loses_to_and_never_predicts():
    results, pairs = scored([0] * 10)
    results["clip_classifier"] = {"accuracy": 0.1, "jaccard": 0.5}
    write_report(Path("r.html"), "", results, pairs, ["a", "b", "c", "absent"])
    page = html.unescape(Path("r.html").read_text())
    for text in (as_text(results), page):
        assert "clip classifier, which sees no sequence: Jaccard 6.7 against 50.0." in text
        assert "commonest phase: accuracy 20.0 against 60.0, and Jaccard 6.7 against 20.0." in text
        assert 'never predicted: "b", "c".' in text
        assert "docs/guides/poor-results.md" in text
    assert results["versions"]["numpy"] == np.__version__
    assert f"torch {metadata.version('torch')}" in page


def test_the_commonest_phase_is_that_of_training_where_that_is_known():
    commonest = scored(TRUTH, train_counts=[1, 2, 9, 0])[0]["commonest_phase"]
    assert (commonest["name"], commonest["accuracy"]) == ("c", 0.2)


def test_folds_are_judged_by_their_mean():
    found = cautions([scored(TRUTH)[0], scored([0] * 10)[0]])
    assert found == ['Labelled but never predicted in 1 of 2 runs: "b", "c".']


def test_a_triplet_that_never_passes_the_threshold_is_named():
    classes, truth = published("cholect50"), np.eye(100, dtype=bool)[[3, 7]]
    pair = Pair(Video("v", Path(), np.arange(2), truth), truth * [[0.9], [0.4]])
    results = evaluate([pair], classes, task_named("triplets"), Rules(), ORIGIN)
    assert results["never_predicted"] == [classes.ontology.names("ivt")[7]]


def test_a_score_from_the_selecting_videos_says_so(triplets, triplet_run):
    assert "selected the epoch" not in (triplet_run / "eval/test/report.html").read_text()
    trained = spirit(*triplets, *sets("data.test=[]"), "--out", "run").stdout
    again = spirit("eval", triplet_run, "--split", "val", "--out", "val").stdout
    for text in (trained, again, Path("val/report.html").read_text()):
        assert "videos that selected the epoch (C2V2)" in text
    assert "unofficial, selected the epoch" in spirit("table", "run").stdout
    assert json.loads(Path("val/results.json").read_text())["protocol"]["selected_on"] == ["C2V2"]


@pytest.mark.parametrize(("rule", "selecting"), [("val", ["v"]), ("last", [])])
def test_validation_videos_select_only_under_that_rule(rule, selecting):
    config = for_dataset(None, None, [f"train.select={rule}"])
    assert list(selecting_videos(config, ["v"])) == selecting
