"""The Python calls, as a notebook or a server makes them."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import spirit
import torch
from command import REPOSITORY, invoke, python, refused, results
from spirit.config.settings import parse_overrides
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.weights import load_model


def test_importing_spirit_and_its_calls_imports_no_torch():
    quick = python("import sys, spirit; print(*sys.modules)").split()
    assert not {"numpy", "pydantic", "torch"} & set(quick)
    calls = "spirit.train, spirit.evaluate, spirit.score, spirit.features, spirit.predict, "
    calls += "spirit.table, spirit.compare, spirit.extend.Reader, spirit.extend.Task"
    assert "torch" not in python(f"import sys, spirit.extend; {calls}; print(*sys.modules)").split()


def test_a_thread_trains_evaluates_and_scores_as_the_commands_do(triplets, triplet_data):
    shutil.copy(REPOSITORY / "examples/own_head.py", "idea.py")
    settings = parse_overrides(triplets[3::2]) | {
        "data.root": triplet_data,
        "data.size": (32, 32),
        "train": {"seed": np.int64(3)},
        "model.head": "idea.py:Head",
    }

    def work():
        run = spirit.train("allcenters", settings, out="runs/try")
        return run, spirit.evaluate(run, split="test")

    with ThreadPoolExecutor(1) as pool:
        run, evaluated = pool.submit(work).result()
    assert run.folder == Path("runs/try")
    assert evaluated == results("eval", run.folder, "--trust-code")
    predictions = run.folder / "eval/test/predictions.json"
    scored = spirit.score(str(predictions), data=triplet_data, format="multibypass")
    assert scored == results(
        "score", predictions, "--data", triplet_data, "--format", "multibypass"
    )
    assert scored["ap"] == evaluated["ap"]
    # The run that was returned is trusted, and its bare folder is not.
    assert Stream(run).classes
    with pytest.raises(spirit.InputError, match="trust_code"):
        spirit.evaluate(run.folder)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"split": "tets"}, "tets"), ({"protocol": "x"}, "protocol"), ({"relaxed": -1}, "relaxed")],
)
def test_a_wrong_argument_raises(triplet_run, arguments, cause):
    with pytest.raises(spirit.InputError, match=cause):
        spirit.evaluate(triplet_run, **arguments)


@torch.no_grad()
def test_features_are_the_backbones_with_their_seconds(triplet_run, phase_run, triplet_data):
    video = triplet_data / "videos/C1V1.mp4"
    frames = open_frames(video, 1, (32, 32))
    pixels = torch.from_numpy(frames.read(range(len(frames))))
    tokens = load_model(triplet_run / "weights.safetensors").encode(pixels)
    np.testing.assert_allclose(spirit.features(triplet_run, video).features, tokens, atol=1e-5)

    Path("cut.mp4").write_bytes(video.read_bytes()[:100])
    assert "cut.mp4" in refused("features", phase_run, "cut.mp4", video, "--out", "out")
    stored = np.load("out/C1V1.npz")
    means = load_model(phase_run / "weights.safetensors").encode(pixels)[:, 0]
    clips_of_two = (torch.cat([means[:1], means[:-1]]) + means) / 2
    np.testing.assert_allclose(stored["features"], clips_of_two, atol=1e-5)
    assert stored["seconds"].tolist() == list(range(len(frames)))


def test_predict_table_and_compare_give_what_their_commands_do(triplet_run, triplet_data):
    Path("cases").mkdir()
    for name in ("C1V1", "C1V2"):
        shutil.copy(triplet_data / f"videos/{name}.mp4", f"cases/{name[-1]}.mp4")
    predicted = spirit.predict(triplet_run, "cases", segments="segments.csv")
    assert invoke("predict", triplet_run, "cases", "--out", "scores.json").exit_code == 0
    written = json.loads(Path("scores.json").read_text())
    assert list(predicted) == list(written) == ["1", "2"]
    np.testing.assert_allclose(predicted["2"].values, list(written["2"].values()), atol=1e-5)
    assert Path("segments.csv").exists()
    # A folder is several recordings to every call, unless it is joined.
    with pytest.raises(spirit.InputError, match="join=True"):
        Predictor(triplet_run).predict("cases")
    (joined,) = spirit.predict(triplet_run, "cases", join=True).values()
    assert len(joined.seconds) == sum(len(scores.seconds) for scores in predicted.values())
    assert len(spirit.features(triplet_run, "cases", join=True).seconds) == len(joined.seconds)

    assert spirit.table([triplet_run], out="paper") == results("table", triplet_run)
    assert Path("paper/table.tex").exists()
    assert spirit.compare(triplet_run, triplet_run) == results("compare", triplet_run, triplet_run)


def test_only_tasks_branch_on_a_tasks_name():
    branch = re.compile(r"""task\S* (==|!=|in|not in) \(?["'](triplets|phases|events)["']""")
    files = (REPOSITORY / "python/spirit").rglob("*.py")
    # Reading an old format has to know what that release did for each task.
    assert [path.name for path in files if branch.search(path.read_text())] == ["migrations.py"]
