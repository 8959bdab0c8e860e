"""The examples of a task and an objective, each one file outside the package."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import REPOSITORY, TINY_PHASES, refused, results, sets, spirit
from footage import write
from safetensors.numpy import load_file
from spirit.inference import Stream

# Running the file leaves a mark in the working directory.
MARK = '\nopen("ran", "w").close()\n'
GRADES = np.repeat([0, 1, 2, 3], 3)


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """A folder with `data`, and a `run` whose task's original file is gone."""
    folder = tmp_path_factory.mktemp("graded")
    (folder / "data").mkdir()
    rows = ["video,start,end,Grade"]
    for k, id in enumerate("abc"):
        write(folder / f"data/{id}.mp4", 12, fps=1, first=100 * k)
        rows += [f"{id},{3 * grade},{3 * grade + 3},{grade + 1}" for grade in range(4)]
    (folder / "data/labels.csv").write_text("\n".join(rows))
    shutil.copy(REPOSITORY / "examples/own_task.py", folder / "idea.py")
    (folder / "graded.toml").write_text(
        f"""
        task = "idea.py:Grade"
        data = {{ root = "{folder}/data", format = "table", columns.grade = "Grade" }}
        """
    )
    lists = "data.train=[a]", "data.val=[b]", "data.test=[c]", "train.batch_size=4"
    spirit("train", folder / "graded.toml", *sets(*TINY_PHASES, *lists), "--out", folder / "run")
    (folder / "idea.py").unlink()
    return folder


def test_a_task_is_trained_predicted_and_scored_by_its_own_metrics(graded):
    run, video = graded / "run", graded / "data/c.mp4"
    evaluated = results("eval", run, "--trust-code")
    files = "scores.csv", "scores.json", "segments.csv"
    for out in files[:2]:
        spirit("predict", run, video, "--out", out, "--segments", files[2], "--trust-code")
    scores = np.array(list(json.loads(Path("scores.json").read_text())["c"].values()))
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-4)
    distance = abs(scores.argmax(axis=1) - GRADES)
    expected = {"exact": np.mean(distance == 0), "within one": np.mean(distance < 2)}
    assert evaluated["metrics"] == pytest.approx(expected)
    assert next(csv.reader(Path("scores.csv").read_text().splitlines()))[-4:] == list("1234")
    labels = "--data", graded / "data", "--format", "table", *sets("data.columns.grade=Grade")
    for file in files:
        scored = results("score", file, *labels, "--task", f"{run}/code/idea.py:Grade")
        assert scored["metrics"] == pytest.approx(expected)
    # Without its task, a track gets the AP of each class.
    assert "mAP" in results("score", "scores.csv", *labels)["metrics"]
    assert Stream(run, trust_code=True).classes == list("1234")
    assert "within one" in (run / "eval/test/report.html").read_text()


def test_a_stored_task_is_not_run_unasked(graded, triplets):
    run, video = Path(shutil.copytree(graded / "run", "run")), graded / "data/c.mp4"
    for file in (run / "code/idea.py", Path("idea.py")):
        file.write_text((REPOSITORY / "examples/own_task.py").read_text() + MARK)
    assert "within one" in spirit("table", run, "--out", "paper").stdout
    assert results("compare", run, run, "--metric", "within one")["mean_difference"] == 0
    for command in (
        ["eval", run],
        ["predict", run, video, "--out", "scores.json"],
        ["features", run, video, "--out", "features"],
        ["review", run, video, "--out", "review"],
        ["export", run, "--out", "model.onnx"],
        ["live", run, video],
        ["challenge", run],
        ["train", run, "--resume"],
        ["train", run / "config.toml"],
        [*triplets, *sets(f"train.init={run}")],
        [*triplets, *sets(f"distill.teacher={run}")],
    ):
        assert "--trust-code" in refused(*command), command
    assert not Path("ran").exists()


def test_a_task_that_does_not_fit_its_labels_or_its_contract_is_refused(graded):
    shutil.copytree(graded / "data", "data")
    example = (REPOSITORY / "examples/own_task.py").read_text()
    Path("idea.py").write_text(example.replace("return {", "return 0.5 or {"))
    command = "train", graded / "run/config.toml", *sets("task=idea.py:Grade", "data.root=data")
    assert "Grade.metrics must return numbers by their names" in refused(*command, "--trust-code")
    with Path("data/labels.csv").open("a") as file:
        file.write("\na,4,5,4")
    assert "a has several grade at 4 s" in refused(*command, "--trust-code")


@pytest.mark.slow
def test_an_objective_keeps_the_backbone_near_its_start(triplets):
    anchored = f"stages.train.objective={REPOSITORY}/examples/own_objective.py:Anchored"
    weights = {}
    for name, settings in {
        "start": ["stages.train.objective=none"],
        "plain": [],
        "free": [anchored, "stages.train.options.strength=0"],
        "held": [anchored, "stages.train.options.strength=100"],
    }.items():
        spirit(*triplets, *sets("data.val=[]", "data.test=[]", *settings), "--out", name)
        tensors = load_file(f"{name}/weights.safetensors")
        weights[name] = np.concatenate([v.ravel() for k, v in tensors.items() if "backbone" in k])
    drift = {name: np.linalg.norm(values - weights["start"]) for name, values in weights.items()}
    assert drift["free"] == drift["plain"] > 2 * drift["held"] > 0
    assert "unknown key stages.train.options.strenght" in refused(
        *triplets, *sets(anchored, "stages.train.options.strenght=1")
    )


def test_a_model_of_ones_own_task_is_shared_and_is_one_run_however_often_it_is_named(graded):
    run = graded / "run"
    spirit("share", run, "--out", "upload", "--licence", "mit", "--trust-code")
    assert "within one" in Path("upload/README.md").read_text()
    assert [len(row) for row in results("table", run, run)["rows"].values()] == [1]


def test_an_objective_without_steps_is_refused(triplets):
    Path("idle.py").write_text("from spirit import extend\nclass Idle(extend.Objective): pass")
    assert "self.steps" in refused(*triplets, *sets("stages.train.objective=idle.py:Idle"))
