"""Holding out centres, comparing methods over them, and sweeps whose runs are the same."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from command import BACKBONE, REPOSITORY, TINY, refused, results, sets, spirit
from spirit.config.experiments import load_experiment
from spirit.config.schema import Data
from spirit.data.recordings import open_dataset
from spirit.data.splits import make_split
from spirit.errors import InputError
from spirit.training.experiment.duplicates import refuse_duplicate_runs
from spirit.training.experiment.plan import Plan

CENTRES = {"a01": "Bern", "a02": "Bern", "a03": "Oslo", "a04": "Oslo", "a05": "Lyon"}


@pytest.fixture
def split(phase_data):
    root = Path(shutil.copytree(phase_data, "data"))
    rows = [f"{id},{centre},{k % 2 + 1}" for k, (id, centre) in enumerate(CENTRES.items())]
    (root / "videos.csv").write_text("\n".join(["video,centre,room", *rows]))
    dataset = open_dataset(Data(root=root, format="table"))
    return lambda **given: make_split(dataset, Data(**given)).lists


def test_each_centre_is_unseen_once_and_the_others_are_tested_too(split):
    for fold, centre in enumerate(("Bern", "Lyon", "Oslo"), 1):
        lists = split(split="leave-one-centre-out", fold=fold)
        assert lists["test"] == [id for id in CENTRES if CENTRES[id] == centre]
        assert len(lists["seen"]) == 1
        assert CENTRES[lists["seen"][0]] in [CENTRES[id] for id in lists["train"]]
        assert sorted(id for ids in lists.values() for id in ids) == list(CENTRES)
        assert split(held_out=centre.upper()) == lists


def test_a_named_centre_is_kept_out_of_validation_and_slips_are_refused(split):
    lists = split(held_out="Bern", val=["a01", "a05"], test_share=0)
    assert lists == {"train": ["a03", "a04"], "val": ["a05"], "test": ["a01", "a02"], "seen": []}
    assert split(split="room", held_out=2)["test"] == ["a02", "a04"]
    with pytest.raises(InputError, match="Bern, Lyon, Oslo"):
        split(held_out="Berne")
    with pytest.raises(InputError, match=r"remove data\.test"):
        split(held_out="Bern", test=["a05"])


@pytest.fixture
def config(triplet_data):
    spirit("init", triplet_data, "--format", "multibypass")
    return "spirit.toml", *sets(*BACKBONE, "model.frozen_blocks=all", "data.clip_len=2")


@pytest.mark.slow
def test_the_manuals_study_of_centres(config):
    page = (REPOSITORY / "docs/guides/comparing.md").read_text()
    printed = []
    for line in "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL)).splitlines():
        command, *words = shlex.split(line)[1:]
        printed.append(
            spirit(command, *(config + tuple(words[1:]) if command == "train" else words))
        )
    _, compared, table, each, named = (result.stdout for result in printed)

    (folds,) = results("table", "runs/centres")["rows"].values()
    for fold, centre, other in zip(folds, ("C1", "C2"), ("C2", "C1"), strict=True):
        assert (list(fold["by_centre"]), list(fold["seen"]["by_centre"])) == ([centre], [other])
        seen, unseen = 100 * fold["seen"]["ap"]["ivt"], 100 * fold["ap"]["ivt"]
        row = rf"centre {centre} held out +{seen:.1f} +{unseen:.1f} +{seen - unseen:.1f}"
        assert re.search(row, each)
    assert re.search(row, named)
    assert "and 3 and 3 seeds" in compared and "compares the two methods" in compared
    interval = re.search("95% interval of A - B: (.*)", compared)[1]
    assert interval in table
    spirit("table", "runs/centres", "--out", "gaps")
    assert Path("gaps/gap.tex").exists()
    assert "runs/heads:" in refused("compare", "runs/heads", "runs/centres")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["sweep.data.fold=[1,2]"], "leave-one-centre-out"),
        (["sweep.train.momentum=[0.8,0.9]"], "train.momentum has no effect"),
    ],
)
def test_a_sweep_of_the_same_runs_is_refused(triplet_data, settings, cause):
    given = sets(*TINY, f"data.root={triplet_data}", "data.split=centre", *settings)
    Path("plain.toml").write_text("")
    assert cause in refused("train", "plain.toml", *given, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [
        ["sweep.model.head=[flat,spirit]"],
        ["sweep.train.seed=[0,1]", "model.pretrained=true", "model.frozen_blocks=all"],
    ],
)
def test_a_sweep_of_one_phase_model_under_two_names_is_refused(settings):
    variants = load_experiment(
        "cholec80", ["sequence.model=hmm", "model.backbone=test_vit", *settings]
    ).variants
    with pytest.raises(InputError, match="would be the same"):
        refuse_duplicate_runs([Plan(variant) for variant in variants])
