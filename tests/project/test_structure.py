import re

import click
import pytest
from command import REPOSITORY, TINY, python, results, sets, spirit
from footage import write
from spirit.cli import main

FLOW = """loader config demo datasets predictions evaluation tasks models recipes losses live
inference review export training experiment api bench cli"""


def test_imports_follow_the_flow_of_data():
    order = FLOW.split()
    for place, package in enumerate(order):
        files = list((REPOSITORY / "python/spirit" / package).rglob("*.py"))
        assert files
        for path in files:
            # Any package may look a task up by its name, which imports no task until then.
            text = path.read_text().replace("from spirit.tasks import", "")
            imported = set(re.findall(r"(?:from|import) spirit\.(\w+)", text))
            assert not imported & set(order[place + 1 :]), path


def commands(command=main, words=()):
    yield words
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        yield from commands(inner, (*words, name))


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_help_has_an_example(words):
    assert re.search(
        rf"Examples?:\n +{' '.join(['spirit', *words])} ?", spirit(*words, "--help").stdout
    )


def test_help_imports_nothing_heavy():
    loaded = python("import sys, spirit.cli; print(*sys.modules)").split()
    assert not {"numpy", "pydantic", "torch", "spirit._native"} & set(loaded)


def test_version_and_doctor_show_the_build():
    assert "h264" in spirit("--version").stdout
    assert re.search(r"FFmpeg: .*GPL.*\nGPU", spirit("doctor").stdout, re.DOTALL)


def test_bench_loader_measures_the_users_video():
    measured = results("bench", "loader", write("a.mp4"), "--seconds", 0.01)
    assert (measured["samples"], measured["store_bytes_per_sample"] // 1000) == (4, 150)
    assert len(measured["per_second"]) == 5


def test_bench_model_gives_both_sides_the_same_model():
    measured = results("bench", "model", "allcenters", *sets(*TINY), "--steps", 1)
    ours, baseline = measured["ours"], measured["baseline"]
    assert ours["trainable_m"] == baseline["trainable_m"]
    assert ours["gmacs_per_prediction"] < ours["gmacs_per_clip"] == baseline["gmacs_per_prediction"]
