"""A test on videos that a model has learnt from is reported, however they reached the model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import spirit
from command import REPOSITORY
from mishaps import write_dataset
from spirit.evaluation.predictions.about import read_about
from spirit.inference.features import write_features

CONFIG = """
task = "phases"
[data]
root = "{root}"
format = "table"
size = [32, 32]
clip_len = 1
[model]
backbone = "test_vit"
backbone_options = {{depth = 2, patch_size = 8, embed_dim = 32}}
pretrained = false
frozen_blocks = 0
[train]
epochs = 1
batch_size = 10
augment = "none"
[sequence]
model = "unigru"
epochs = 1
"""
FROZEN = {"model.frozen_blocks": "all", "model.head": "instruments"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """`tuned` has trained its backbone on a and b, and chosen its epoch on c. `frozen` has not."""
    root = tmp_path_factory.mktemp("lineage")
    (data := root / "data").mkdir()
    (root / "c.toml").write_text(CONFIG.format(root=write_dataset(data)))
    for name, settings in (("tuned", {}), ("frozen", FROZEN)):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(root)
            train(root, "ab/c/e", settings, name)
        write_features(root / name, sorted(data.glob("*.mp4")), out=root / f"{name}-features")
    return root


def train(study, split, settings, out="run"):
    """Return the protocol of a run, whose split is as in "ab/c/de"."""
    parts = zip(("train", "val", "test"), split.split("/"), strict=True)
    lists = {f"data.{part}": list(ids) for part, ids in parts}
    spirit.train(study / "c.toml", lists | settings, out=out)
    return json.loads(Path(out, "eval/test/results.json").read_text())["protocol"]


def seen(protocol):
    for name in protocol["trained_on"] + protocol["selected_on"]:
        assert any(name in notice.replace(",", " ").split() for notice in protocol["notices"])
    return "".join(protocol["trained_on"]), "".join(protocol["selected_on"])


@pytest.mark.slow
def test_it_passes_through_each_start_even_after_that_run_is_gone(study):
    shutil.copy(study / "tuned/weights.safetensors", "first.safetensors")
    assert seen(train(study, "d//ace", {"train.init": "first.safetensors"}, "second")) == ("a", "c")
    Path("first.safetensors").unlink()
    assert seen(train(study, "a//bde", {"train.init": "second"}, "third")) == ("bd", "")


def test_it_goes_by_content_and_needs_only_the_weights(study):
    shutil.copytree(study / "data", "other")
    Path("other/a.mp4").rename("other/swap.mp4")
    Path("other/e.mp4").rename("other/a.mp4")
    Path("other/swap.mp4").rename("other/e.mp4")
    weights = shutil.copy(study / "tuned/weights.safetensors", "alone.safetensors")
    given = {"data.root": "other", "data.format": "table", "data.test": ["a", "e"]}
    assert seen(spirit.evaluate(weights, overrides=given)["protocol"]) == ("e", "")


@pytest.mark.parametrize(("source", "expected"), [("tuned", ("a", "c")), ("frozen", ("", ""))])
@pytest.mark.parametrize("through", ["data.features", "train.init"])
@pytest.mark.slow
def test_only_a_backbone_that_was_trained_passes_its_videos_on(study, through, source, expected):
    path = study / (f"{source}-features" if through == "data.features" else source)
    head = FROZEN if through == "train.init" and source == "frozen" else {}
    assert seen(train(study, "bd//ace", {through: str(path)} | head)) == expected


@pytest.mark.parametrize("out", [None, "predicted", "scores.json"])
def test_score_knows_the_recordings_that_were_predicted(study, out):
    videos = [study / f"data/{name}.mp4" for name in "ace"]
    returned = spirit.predict(study / "tuned", videos, out=out)
    labels = Path("labels")
    labels.mkdir()
    shutil.copy(study / "data/labels.csv", labels)
    scored = spirit.score(out or returned, data=labels, format="table")
    assert seen(scored["protocol"]) == ("a", "c")


def test_the_predictions_of_eval_say_so_too_wherever_they_are_copied(study):
    spirit.evaluate(study / "tuned", overrides={"data.test": ["a", "c", "e"]}, out="evaluated")
    shutil.copytree("evaluated/predictions", "copied")
    assert list(read_about(Path("copied")).classes.tracks) == ["phase"]
    assert seen(spirit.score("copied", data=study / "data", format="table")["protocol"]) == (
        "a",
        "c",
    )


def test_to_learn_from_one_video_of_a_case_is_to_learn_from_all(study):
    shutil.copytree(study / "data", "other")
    Path("other/videos.csv").write_text("video,case\na,1\ne,1\nd,2\n")
    given = {"data.root": "other", "data.test": ["d", "e"]}
    assert seen(spirit.evaluate(study / "tuned", overrides=given, out="out")["protocol"]) == (
        "e",
        "",
    )


def test_a_split_that_meets_other_recordings_by_their_names_alone_says_so(study):
    def notices():
        results = spirit.evaluate(study / "tuned", overrides={"data.root": "other"}, out="out")
        return " ".join(results["protocol"]["notices"])

    shutil.copytree(study / "data", "other")
    assert not notices()
    Path("other/d.mp4").rename("other/swap.mp4")
    Path("other/e.mp4").rename("other/d.mp4")
    Path("other/swap.mp4").rename("other/e.mp4")
    assert "is scored only on e," in notices()


@pytest.mark.slow
def test_features_of_another_encoder_are_refused_and_scores_on_features_are_checked(study):
    train(study, "bd//e", {"data.features": str(study / "tuned-features")})
    spirit.predict("run", study / "tuned-features/a.npz", out="out")
    assert seen(spirit.score("out", data=study / "data", format="table")["protocol"]) == ("a", "")

    train(study, "ab//e", {"train.seed": 1}, "other")
    write_features(Path("other"), sorted(study.glob("data/*.mp4")), out=Path("others"))
    assert np.load("others/e.npz")["features"].shape == (10, 32)
    with pytest.raises(spirit.InputError, match="1 of 1 recording") as failure:
        spirit.predict("run", "others/e.npz")
    assert "was made by test_vit" in str(failure.value.__cause__)
    with pytest.raises(spirit.InputError, match="was made by test_vit"):
        spirit.evaluate("run", overrides={"data.features": "others"})
    shutil.copy(study / "tuned-features/a.npz", "others")
    with pytest.raises(spirit.InputError, match=r"a\.npz: was made by"):
        train(study, "ab//e", {"data.features": "others"}, "mixed")


@pytest.mark.slow
def test_a_teacher_whose_own_start_saw_the_test_videos_is_refused(study):
    triplets = {"task": "triplets", "model.head": "flat", "train.init": str(study / "tuned")}
    train(study, "d//e", triplets, "teacher")
    student = {"task": "triplets", "model.head": "flat", "distill.teacher": "teacher"}
    with pytest.raises(spirit.InputError, match="was trained on a,"):
        train(study, "d//a", student)
    train(study, "c//e", student, "student")
    given = {"data.test": ["b", "d", "e"]}
    assert seen(spirit.evaluate("student", overrides=given)["protocol"]) == ("bd", "")


def test_a_run_of_version_3_passes_on_the_videos_in_its_run_json():
    from spirit.data.sampling import content_id
    from spirit.storage.runs.lineage import lineage_of

    stored = REPOSITORY / "tests/stored/v3"
    names = json.loads((stored / "triplets/run.json").read_text())["split"]["lists"]["train"]
    lineage = lineage_of(stored / "triplets/weights.safetensors")
    assert set(lineage.whole.trained_on) == {content_id(stored / f"data/{n}.mp4") for n in names}
