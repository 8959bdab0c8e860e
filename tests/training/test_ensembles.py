"""Ensembles and tables of configs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import refused, results, sets, spirit
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score
from spirit.config.experiments import load_experiment
from spirit.inference import InputError, Predictor, Stream


def predicted(folder):
    return np.array(list(json.loads(Path(folder, "predictions.json").read_text())["C1V3"].values()))


@pytest.fixture(autouse=True)
def configs():
    Path("small.toml").write_text('extends = "allcenters"')
    Path("large.toml").write_text('extends = "allcenters"\ndata.stride = 2')
    Path("both.toml").write_text('ensemble = { members = ["small", "large"], average = "logits" }')
    Path("table.toml").write_text('[table]\nrows = ["large", "both"]\nboth.title = "Both (Ens)"')


@pytest.mark.slow
def test_an_ensemble_is_trained_and_then_used_as_a_run_is(triplets, triplet_run, triplet_data):
    trained = results("train", "both", *triplets[2:], "--out", "made")
    run = shutil.move("made", "run")
    members = [predicted(f"run/{name}/eval/test") for name in ("small", "large")]
    expected = expit(np.mean(logit(members), axis=0))
    np.testing.assert_allclose(predicted("run/eval/test"), expected, atol=1e-6)
    np.testing.assert_allclose(
        Predictor(run).predict(triplet_data / "videos/C1V3.mp4").values, expected, atol=1e-5
    )
    assert trained["protocol"]["ensemble"] == {"members": ["small", "large"], "average": "logits"}
    trained["run"] = str(Path(run).resolve())
    assert results("eval", run) == trained == results("table", run)["rows"]["run"][0]
    assert results("compare", run, triplet_run)["by_video"].keys() == {"C1V3", "C2V3"}
    with pytest.raises(InputError, match="is an ensemble"):
        Stream(run)


def test_eval_averages_runs_and_says_what_any_was_trained_on(triplets, triplet_run, triplet_data):
    leaky = sets("data.train=[C1V1,C2V3]", "data.test=[C1V3]", "data.size=[16,16]")
    spirit(*triplets, *leaky, "--out", "other")
    scored = results("eval", triplet_run, "--ensemble", "other", "--out", "both")
    mean = (predicted(triplet_run / "eval/test") + predicted("other/eval/test")) / 2
    np.testing.assert_allclose(predicted("both"), mean, atol=1e-6)
    labels = json.loads((triplet_data / "label_files_challenge/C1V3.json").read_text())
    truth = np.zeros(mean.shape, bool)
    for row in labels["annotations"]:
        truth[row["image_id"], row["category_id"]] = True
    present = truth.any(axis=0)
    expected = average_precision_score(truth[:, present], predicted("both")[:, present])
    assert scored["by_video"]["C1V3"]["ivt"] == pytest.approx(expected)
    assert "but trained on C2V3" in scored["protocol"]["split"]


@pytest.mark.slow
def test_a_table_trains_each_run_once_and_passes_over_what_is_done(triplets):
    command = ["train", "table.toml", *triplets[2:], "--out", "run", "--resume"]
    first = spirit(*command)
    assert first.stderr.count("train 1/1") == 2
    assert [line.split("  ")[0] for line in first.stdout.splitlines()[1:3]] == [
        "large",
        "Both (Ens)",
    ]
    about = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(about | {"finished": False}))
    shutil.rmtree("run/both")
    again = spirit("train", "run", "--resume")
    assert (again.stdout, again.stderr.count("train 1/1")) == (first.stdout, 0)
    assert list(results("eval", "run")["rows"]) == ["large", "Both (Ens)"]


def test_folds_rows_settings_and_repeated_members():
    Path("both.toml").write_text('ensemble.members = ["large", "large"]')
    settings = ["sweep.data.fold=[1,2]", "train.epochs=7", "table.large.train.lr=0.5"]
    experiment = load_experiment("table.toml", settings)
    assert experiment.ensembles["both_fold-2"]["members"] == [
        "large_fold-2",
        "large_fold-2_seed-1000",
    ]
    assert [row["folder"] for row in experiment.rows] == [
        f"{name}_fold-{fold}" for name in ("large", "both") for fold in (1, 2)
    ]
    configs = [variant.config for variant in experiment.variants]
    assert [(c.train.epochs, c.train.lr, c.data.stride) for c in configs] == [(7, 0.5, 2)] * 4


@pytest.mark.parametrize(
    ("config", "setting", "cause"),
    [
        ("table.toml", "table.lrage.train.lr=1", "has no row lrage; did you mean large?"),
        ("table.toml", "table.rows=[]", "must be a list of configs"),
        ("both", "ensemble.average=median", "'scores' or 'logits'"),
        ("both", "ensemble.members=[small,crossval]", "must have the same sweep"),
    ],
)
def test_a_faulty_list_is_refused(config, setting, cause):
    assert cause in refused("train", config, *sets(setting))
