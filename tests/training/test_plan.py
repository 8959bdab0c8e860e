"""A plan has only the settings that its stages read, and so has the run's config.toml."""

from pathlib import Path

import pytest
from command import refused, results, sets, spirit
from mishaps import HERE, TRIPLETS, assert_same_weights
from pydantic import ValidationError
from spirit.config.experiments import load_experiment
from spirit.config.settings import read_settings, shipped_names
from spirit.training.experiment.plan import Plan

CLOSED_FORM = "model.head=prototypes", "model.frozen_blocks=all"
HMM_ON_FEATURES = "data.features=.", "sequence.model=hmm"


def plan_of(name, *settings):
    return Plan(load_experiment(name, settings).variants[0])


@pytest.mark.parametrize(
    ("arguments", "listed", "left_out"),
    [
        (["allcenters"], ["train.epochs", "train.augment"], ["sequence", "distill", "momentum"]),
        (["allcenters", *CLOSED_FORM], ["train.seed", "data.size"], ["epochs", "augment", "lr"]),
        (["allcenters-ts"], ["distill.beta"], ["sequence", "adapt"]),
        (["adapt-unsupervised"], ["adapt.threshold"], ["augment", "mixup", "distill"]),
        (["cholec80"], ["train.momentum", "sequence.epochs"], ["max_positive_weight"]),
        (["cholec80-timelapse"], ["model.head", "sequence.model"], ["epochs", "augment", "seed ="]),
        (["cholec80", *HMM_ON_FEATURES], ["data.fps"], ["backbone", "size", "clip_len", "train"]),
    ],
)
def test_a_plan_lists_what_its_model_uses_and_nothing_else(arguments, listed, left_out):
    plan = plan_of(*arguments)
    assert set(listed) <= plan.settings.keys()
    text = plan.to_toml(leave_out=["data.split_seed"])
    assert [word for word in left_out if word in text] == []


def test_a_stage_is_not_given_what_it_does_not_read_and_cannot_change_its_settings():
    classifier, sequence = plan_of("cholec80", "train.lr=0.5", "sequence.lr=0.25").stages
    assert (classifier.config.train.lr, sequence.config.sequence.lr) == (0.5, 0.25)
    assert sequence.config.train.lr != 0.5 and classifier.config.sequence.lr != 0.25
    with pytest.raises(ValidationError, match="frozen"):
        classifier.config.train.lr = 1


@pytest.mark.slow
def test_every_shipped_config_is_resolved_again_from_what_its_run_writes():
    for name in shipped_names():
        plan = plan_of(name)
        Path("written.toml").write_text(plan.to_toml())
        again = plan_of("written.toml")
        for before, after in zip(plan.stages, again.stages, strict=True):
            read = [key for key in before.values | after.values if not key.startswith("stages.")]
            assert [key for key in read if before.values.get(key) != after.values.get(key)] == []
        assert (again.to_toml(), again.notices()) == (plan.to_toml(), []), name


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        (["allcenters", "sequence.lr=1"], "sequence.lr is ignored, because no sequence model is"),
        (["allcenters", "distill.beta=2", "distill.weight=2"], "beta, distill.weight are ignored"),
        (["demo", "model.head=linear", "model.tgr=false"], "because the head is linear"),
        (["demo", "distill.enabled=true", "fast.enabled=true"], "its student end to end"),
        (["allcenters", *CLOSED_FORM, "train.epochs=30"], "trained by gradient steps"),
        (["cholec80-timelapse", "train.epochs=5"], "hmm-ensemble is fitted without gradient"),
        (["cholec80", *HMM_ON_FEATURES, "model.head=clip"], "gives the features directly"),
        (["demo-phases", "train.momentum=0.5"], "train.optimizer is not sgd"),
        (["curconmix", "stages.student.train.decay_rate=0.5"], "train.schedule is cosine"),
    ],
)
def test_a_setting_that_the_user_wrote_to_no_effect_is_named_with_the_reason(arguments, notice):
    (said,) = plan_of(*arguments).notices()
    assert notice in said


def test_settings_that_act_through_the_recipe_or_come_from_a_shipped_file_get_no_notice():
    assert plan_of("demo", "train.epochs=3", "fast.head_share=0.5").notices() == []
    assert plan_of("demo-phases", "sequence.model=none").notices() == []
    assert plan_of("allcenters", *CLOSED_FORM).notices() == []


def test_a_misspelt_split_is_refused_though_lists_would_take_its_place(five_videos):
    said = refused(*TRIPLETS, *HERE, *sets("data.split=leave-one-center-out"))
    assert "did you mean leave-one-centre-out?" in said


@pytest.mark.slow
def test_a_closed_form_run_resumes_evaluates_and_is_extended_from_its_short_config(five_videos):
    command = *TRIPLETS, *HERE, *sets(*CLOSED_FORM, "model.head_options.prototypes=8")
    trained = spirit(*command, "--out", "run")
    assert "train.epochs, train.batch_size are ignored" in trained.stderr
    stored = read_settings(Path("run/config.toml"))
    assert not stored.keys() & {"train.epochs", "train.augment", "data.split", "data.test_share"}
    assert (
        "finished already"
        in spirit(*command, *sets("train.epochs=9"), "--out", "run", "--resume").stderr
    )
    changed = sets("model.head_options.prototypes=4")
    assert "prototypes = 8, not 4" in refused("train", "run", "--resume", *changed)
    assert results("eval", "run")["ap"] == results("train", "run", "--resume")["ap"]
    Path("child.toml").write_text('extends = "run/config.toml"\ndata.test = ["d"]')
    assert "ignored" not in spirit("train", "child.toml", "--out", "child").stderr
    assert_same_weights("run", "child")


def test_a_runs_config_names_the_default_loss(triplet_run):
    assert "uses the default loss: cross-entropy" in (triplet_run / "config.toml").read_text()
