import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from command import TINY, refused, results, sets, spirit
from encoded import count_encoded
from footage import write_folder
from safetensors.torch import load_file


@pytest.mark.slow
def test_a_bare_eval_repeats_the_latest_runs_result(triplets):
    trained = results(*triplets)
    assert results("eval") == trained
    assert set(trained["ap"]) == {"i", "v", "t", "iv", "it", "ivt"}
    assert trained["protocol"]["videos"] == ["C1V3", "C2V3"]
    assert trained["protocol"]["official"] is False


@pytest.mark.slow
def test_the_model_learns(triplets):
    spirit(
        *triplets,
        *sets("train.epochs=25", "train.augment=none", "train.select=last", "train.lr=3e-3"),
    )
    assert results("eval", "--split", "train")["pooled_ap"]["ivt"] > 0.9


def test_scoring_a_runs_predictions_gives_its_results(triplet_run, triplet_data):
    own = json.loads((triplet_run / "eval/test/results.json").read_text())
    scored = results(
        "score",
        triplet_run / "eval/test/predictions.json",
        "--data",
        triplet_data,
        "--format",
        "multibypass",
    )
    assert (scored["ap"], scored["hit"]) == (own["ap"], own["hit"])
    assert scored["protocol"]["not_scored"] == ["C1V1", "C1V2", "C2V1", "C2V2"]


def test_evaluating_other_videos_says_if_they_were_trained_on_and_keeps_the_test(triplet_run):
    triplet_run = Path(shutil.copytree(triplet_run, "run"))
    before = (triplet_run / "eval/test/results.json").read_text()
    assert (
        "but trained on C1V1"
        in results("eval", triplet_run, *sets("data.test=[C1V1]"))["protocol"]["split"]
    )
    assert (triplet_run / "eval/test/results.json").read_text() == before
    assert "data.clip_len: is fixed by training" in refused(
        "eval", triplet_run, *sets("data.clip_len=5")
    )


def test_a_weights_file_alone_is_evaluated_on_all_videos(triplet_run, triplet_data):
    shutil.copy(triplet_run / "weights.safetensors", "moved.safetensors")
    assert (
        len(results("eval", "moved.safetensors", *sets(f"data.root={triplet_data}"))["by_video"])
        == 6
    )


@pytest.mark.slow
def test_a_frozen_backbone_without_augmentation_encodes_each_frame_once(
    triplets, triplet_data, monkeypatch
):
    counts = count_encoded(monkeypatch)
    frozen = sets(
        "model.frozen_blocks=all", "train.augment=none", "train.epochs=3", "distill.enabled=true"
    )
    spirit(*triplets, *frozen)
    labels = (triplet_data / "label_files_challenge").iterdir()
    assert sum(counts) == sum(len(json.loads(path.read_text())["images"]) for path in labels)


@pytest.mark.slow
def test_stage_2_from_a_given_teacher_equals_both_stages_in_one(triplets, triplet_run):
    spirit(*triplets, *sets("train.epochs=2", "distill.enabled=true"), "--out", "both")
    spirit(
        *triplets,
        *sets("train.epochs=2", "distill.teacher=both/teacher.safetensors"),
        "--out",
        "given",
    )
    torch.testing.assert_close(
        *(load_file(f"{run}/weights.safetensors") for run in ("both", "given")), atol=0, rtol=0
    )
    teacher = sets(f"distill.teacher={triplet_run}")
    assert "data.clip_len = 3, not 2" in refused(*triplets, *teacher, *sets("data.clip_len=2"))
    assert "was trained on C1V2" in refused(
        *triplets, *teacher, *sets("data.train=[C1V1]", "data.test=[C1V2]")
    )


def test_a_run_starts_another_on_new_classes(triplet_run, tmp_path):
    for k, name in enumerate("abc"):
        write_folder(tmp_path / "own" / name, range(10), first=100 * k)
    rows = [f"{name},0,5,hook,burn,liver\n{name},4,10,stapler,fire,bowel\n" for name in "abc"]
    Path("own/labels.csv").write_text("video,start,end,instrument,verb,target\n" + "".join(rows))
    Path("own.toml").write_text(
        "data = {root='own', format='table'}\n"
        f"train = {{init='{triplet_run}', epochs=1, lr=1e-12}}"
    )
    assert [
        row["name"] for row in results("train", "own.toml", "--out", "run")["by_class"]["i"]
    ] == ["hook", "stapler"]
    old, new = (load_file(Path(run, "weights.safetensors")) for run in (triplet_run, "run"))
    for key in ("backbone.net.blocks.1.mlp.fc1.weight", "head.vision.weight"):
        torch.testing.assert_close(new[key], old[key])
    torch.testing.assert_close(new["head.readouts.i.weight"][0], old["head.readouts.i.weight"][1])


@pytest.mark.slow
def test_one_command_runs_all_folds_and_prints_mean_and_deviation(triplet_data):
    printed = spirit(
        "train", "crossval", *sets(*TINY, f"data.root={triplet_data}"), "--out", "cv"
    ).stdout
    folds = [json.loads(Path(f"cv/fold-{k}/eval/test/results.json").read_text()) for k in (1, 2, 3)]
    scores = [100 * fold["ap"]["ivt"] for fold in folds]
    assert f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}" in printed
    tested = [id for fold in folds for id in fold["protocol"]["videos"]]
    assert len(tested) == len(set(tested)) == 6
    assert spirit("train", "cv", "--resume").stdout == printed


@pytest.mark.slow
def test_over_the_budget_videos_are_decoded_directly_with_the_same_result(
    triplets, triplet_run, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "empty"))
    assert (
        "Decoding videos directly"
        in spirit(*triplets, *sets("cache.budget_gb=0", "train.epochs=2"), "--out", "run").stderr
    )
    assert not list(tmp_path.rglob("*.frames"))
    torch.testing.assert_close(
        *(load_file(Path(run, "weights.safetensors")) for run in ("run", triplet_run)),
        atol=0,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("train.epoch=3", "unknown key train.epoch; did you mean train.epochs?"),
        ("train.epochs=many", "train.epochs = 'many'"),
        ("data.test=[C1V1]", "C1V1 is in train and in test"),
        ("data.test=[C9V9]", "has no labels for C9V9"),
        ("data.root=nowhere", "nowhere: no such folder. It should hold videos/C1V1/000000.jpg"),
        ("runtime.precision=fp16", "DINOv3's activations overflow"),
        ("task=phases", "none of the training videos has labels for phases"),
        ("runtime.accumulate=3", "must be a multiple"),
        ("train.init=nowhere", "nowhere: no such run"),
        ("model.backbone=test_vitt", "did you mean test_vit"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_no_run(triplets, setting, named):
    message = refused(*triplets, *sets(setting))
    assert named in message
    assert len(message) < 600
    assert not list(Path().glob("runs/*/run.json"))


@pytest.mark.parametrize("config", ["cholect50-sample", "cholect50-sample-phases"])
@pytest.mark.slow
def test_the_real_sample_runs_from_end_to_end(real_data, config):
    small = sets(
        "data.size=[28,28]",
        "model.grid=2",
        "train.epochs=1",
        "model.width=16",
        "model.pair_width=16",
    )
    small += sets("sequence.epochs=1" if "phases" in config else "tracks=[triplet,phase]")
    trained = results("train", config, *sets(f"data.root={real_data / 'cholect50-sample'}"), *small)
    assert trained["protocol"]["frames"] == 160
    again = results("eval")["by_video"]["VID73"]
    torch.testing.assert_close(again, trained["by_video"]["VID73"], atol=1e-6, rtol=0)
