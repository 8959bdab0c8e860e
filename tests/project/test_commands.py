import re

import click
import pytest
from command import TINY, python, results, sets, spirit
from footage import write
from spirit.cli import main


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


@pytest.mark.slow
def test_bench_model_gives_both_sides_the_same_model():
    measured = results("bench", "model", "allcenters", *sets(*TINY), "--steps", 1)
    ours, baseline = measured["ours"], measured["baseline"]
    assert ours["trainable_m"] == baseline["trainable_m"]
    assert ours["gmacs_per_prediction"] < ours["gmacs_per_clip"] == baseline["gmacs_per_prediction"]
