"""The paths that go with `data.root`, when that is replaced."""

from pathlib import Path

import pytest
from labelled import write_files
from spirit.config.experiments import load_config, load_experiment
from spirit.errors import InputError

CONFIG = """task = "phases"
[data]
root = "a"
features = "a/features"
classes = "a/classes.json"
split_file = "a/split.json"
"""


@pytest.fixture(autouse=True)
def two_datasets():
    write_files({"c.toml": CONFIG, "a/labels.csv": "", "b/labels.csv": "", "b/split.json": ""})


@pytest.mark.parametrize("root", ["b", "b/labels.csv"])
def test_paths_in_the_old_root_move_but_a_list_that_the_new_one_lacks_stays(root):
    data = load_config("c.toml", [f"data.root={root}"]).data
    assert data.features == Path("b/features").absolute()
    assert data.split_file == Path("b/split.json").absolute()
    assert data.classes == Path("a/classes.json").absolute()


def test_they_move_in_a_sweep_and_in_a_config_that_extends_another():
    runs = load_experiment("c.toml", ["sweep.data.root=[a,b]"]).variants
    assert [run.config.data.features.parent.name for run in runs] == ["a", "b"]
    write_files({"child.toml": 'extends = "c.toml"\ndata.root = "b"'})
    assert load_config("child.toml").data.features.parent.name == "b"


def test_features_outside_the_old_root_are_asked_about():
    write_files({"c.toml": CONFIG.replace("a/features", "elsewhere")})
    with pytest.raises(InputError, match=r"Set data\.features too"):
        load_config("c.toml", ["data.root=b"])
    answered = load_config("c.toml", ["data.root=b", "data.features=elsewhere"])
    assert answered.data.features.name == "elsewhere"
