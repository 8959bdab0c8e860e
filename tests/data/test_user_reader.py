"""A user's reader is one new file, and no edit elsewhere."""

import json
from pathlib import Path

import pytest
from command import TINY_PHASES, refused, results, sets, spirit
from footage import write_folder
from spirit.config.experiments import load_config

READER = """
import json

from spirit.extend import Classes, Fold, Options, Reader, Video


class Raters(Reader):
    layout = "<video>.json, with each rater's phase for every second"

    class Options(Options):
        rater: str = "first"

    def read(self, dataset):
        dataset.classes = Classes(phases=("open", "close"))
        for path in dataset.root.glob("*.json"):
            phases = json.loads(path.read_text())[self.options.rater]
            dataset.videos[path.stem] = Video(path.stem, path, range(len(phases)), phases=phases)

    def splits(self, dataset):
        return {"official": [Fold("our paper", train=["a"], val=["b"], test=["c"])]}
"""


@pytest.fixture(autouse=True)
def ours():
    Path("raters.py").write_text(READER)
    Path("data").mkdir()
    for k, id in enumerate("abc"):
        write_folder(Path("data", id), range(4), first=10 * k)
        labels = {"first": [0, 0, 1, 1], "second": [0, 1, 1, -1], "careless": [0, 1, 2, 2]}
        Path(f"data/{id}.json").write_text(json.dumps(labels))


def test_from_init_to_a_score_with_its_options_and_its_split():
    format = ["--format", "raters.py:Raters", *sets("data.format_options.rater=second")]
    spirit("init", "data", *format)
    assert load_config("spirit.toml").data.test == ["c"]
    trained = results("train", "spirit.toml", *sets(*TINY_PHASES), "--out", "run")
    assert trained["protocol"]["frames"] == 3
    scored = results("score", "run/eval/test/predictions", "--data", "data", *format)
    assert scored["accuracy"] == trained["accuracy"]
    assert "test of our paper" in scored["protocol"].values()


def test_a_reader_in_a_package(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    assert "Errors: 0." in spirit("data", "check", "data", "--format", "raters:Raters").stdout


@pytest.mark.parametrize(
    ("format", "setting", "cause"),
    [
        ("raters.py:Raters", "ratr=second", "data.format_options.ratr; did you mean rater?"),
        ("raters.py:Raters", "rater=careless", "phases must be ids from 0 to 1"),
        ("raters.py:Fold", "rater=first", "must be a class that derives from"),
        ("cholec8", "rater=first", "did you mean cholec80?"),
    ],
)
def test_mistakes_are_explained(format, setting, cause):
    setting = sets(f"data.format_options.{setting}")
    assert cause in refused("init", "data", "--format", format, *setting)
