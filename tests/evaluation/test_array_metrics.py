"""`spirit.metrics`: the results of `spirit score`, from arrays."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from command import python, results
from spirit import InputError, metrics
from spirit.data.labels.classes import published
from spirit.loader import Ontology

ONTOLOGY = Ontology(["hook"], ["cut", "lift"], ["duct"], ["hook,cut,duct", "hook,lift,duct"])
FLAGS, IDS = np.array([[1, 0], [0, 1], [1, 1]]), np.array([0, 1, 1])


def test_triplets_give_what_the_command_gives(real_data):
    path, labels = real_data / "scoring/triplet-predictions.json", real_data / "cholect50-sample"
    truth, scores = [], []
    for video, rows in sorted(json.loads(path.read_text()).items()):
        annotations = json.loads((labels / f"labels/{video}.json").read_text())["annotations"]
        frames = sorted(annotations, key=int)
        truth.append([np.isin(range(100), [row[0] for row in annotations[n]]) for n in frames])
        scores.append([rows[n] for n in frames])
    expected = results("score", path, "--data", labels, "--format", "cholect50")
    classes = published("cholect50").ontology
    for ontology in (classes, classes.names("ivt")):
        got = metrics.triplets(truth, scores, ontology)
        assert got.keys() == expected.keys()
        for key in ("ap", "hit", "f1", "pooled_ap", "ap_ivt_without_null_triplets"):
            assert got[key] == pytest.approx(expected[key])
    constant = metrics.triplets(truth, [np.ones_like(rows) for rows in scores], classes)
    assert constant["ap"]["ivt"] == pytest.approx(expected["chance_ap_ivt"])


def test_phases_give_what_the_command_gives():
    rng = np.random.default_rng(0)
    truth, scores = np.repeat(range(3), [10, 30, 20]), rng.random((60, 3))
    Path("p").mkdir(), np.save("p/0.npy", scores)
    Path("labels.csv").write_text("video,start,end,phase\n0,0,10,a\n0,10,40,b\n0,40,60,c\n")
    expected = results("score", "p", "--data", "labels.csv", "--format", "table", "--relaxed", 2)
    got = metrics.phases([truth], [scores], "abc", relaxed=2)
    assert {key for key in expected if got[key] != expected[key]} == {"protocol", "run", "dataset"}
    from_ids = metrics.phases([truth.tolist()], [scores.argmax(axis=1)], relaxed=2)
    assert (from_ids["jaccard"], from_ids["map"]) == (got["jaccard"], None)
    faster = metrics.phases([truth], [scores], fps=7.5)
    assert faster["duration_error_seconds"] == pytest.approx(got["duration_error_seconds"] / 7.5)


def test_it_needs_only_a_bare_import_and_no_torch():
    code = "import spirit, sys; print(spirit.metrics.phases([[0, 1]], [[0, 0]])['accuracy'])"
    assert python(f"{code}; print('torch' in sys.modules)").split() == ["0.5", "False"]


def test_tensors_are_taken_as_they_come_from_a_model():
    import torch

    scores = torch.tensor(FLAGS, dtype=torch.bfloat16, requires_grad=True)
    assert metrics.triplets([torch.tensor(FLAGS)], [scores], ONTOLOGY)["ap"]["ivt"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((FLAGS, FLAGS, ONTOLOGY), "Pass a list with an array for each video"),
        (([FLAGS], [FLAGS.T], ONTOLOGY), "scores[0] has the shape (2, 3), but 2 triplets need"),
        (([FLAGS], [FLAGS[1:]], ONTOLOGY), "truth[0] has 3 frames, but scores[0] has 2"),
        (([FLAGS] * 2, [FLAGS], ONTOLOGY), "truth has 2 videos, but scores has 1"),
        (([FLAGS / 2], [FLAGS], ONTOLOGY), "swapped"),
        (([FLAGS], [FLAGS * np.nan], ONTOLOGY), "NaN"),
        (([], [], ONTOLOGY), "truth has no videos"),
        (([FLAGS], [FLAGS], ["a", "b"]), "spirit.loader.Ontology"),
        ((IDS, IDS), "pass [truth]"),
        (([0, 1], [0, 1]), "pass [truth]"),
        (([IDS], FLAGS[:1]), "truth[0] has 3 frames"),
        (([IDS], [FLAGS.T]), "frames must come first"),
        (([IDS + 1], [FLAGS]), "truth[0] has 2 in row 1"),
        (([IDS], [IDS / 2]), "whole number"),
        (([FLAGS], [FLAGS]), "one id per frame"),
        (([["a"]], [["a"]]), "must hold numbers"),
        (([[-1, -1]], [[0, 0]]), "no labelled frame"),
    ],
)
def test_a_wrong_array_is_named(arguments, cause):
    call = metrics.triplets if len(arguments) == 3 else metrics.phases
    with pytest.raises(InputError, match=re.escape(cause)):
        call(*arguments)
