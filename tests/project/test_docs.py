import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from command import BACKBONE, HEAD, REPOSITORY, sets, spirit
from footage import COLOURS, write, write_folder
from spirit.cli import main
from spirit.config.experiments import load_experiment
from spirit.config.settings import parse_overrides
from spirit.models.library.factory import create_model
from spirit.training.train import train

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("sh", "python")
@pytest.mark.slow
def test_examples_run(page, triplet_run, phase_run, triplet_data, monkeypatch):
    for source, name in ((triplet_run, "demo"), (triplet_run, "other"), (phase_run, "phases")):
        shutil.copytree(source, f"runs/{name}")
    Path("demo-data").symlink_to(triplet_data)
    Path("recordings").mkdir()
    for k in (1, 2, 3):
        shutil.copy(write(f"case{k}.mp4", 5, fps=1, first=100 * k), "recordings")
    for table in blocks(page, "csv"):
        Path("recordings/labels.csv").write_text(table)
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "spirit"
        small = sets(*BACKBONE, *HEAD, *[f"data.root={triplet_data}"] * ("demo" in words))
        spirit(*words, *small * (words[0] == "train" and "--resume" not in words))
    shrunk = parse_overrides([*BACKBONE, *HEAD, f"data.root={triplet_data}"])
    monkeypatch.setattr(
        "spirit.train", lambda name, given, **rest: train(name, given | shrunk, **rest)
    )
    tiny = parse_overrides([*BACKBONE, *HEAD])
    monkeypatch.setattr(
        "spirit.create_model", lambda name, given, **rest: create_model(name, given | tiny, **rest)
    )
    for k, code in enumerate(blocks(page, "python")):
        (script := Path(f"example{k}.py").absolute()).write_text(code)
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_quoted_commands_parse_and_links_lead_somewhere(page):
    Path("spirit.toml").write_text('extends = "demo"')  # stands for what `spirit init` writes
    Path("examples").symlink_to(REPOSITORY / "examples")
    for text in blocks(page, "toml"):
        Path("example.toml").write_text(text)
        assert load_experiment("example.toml").variants
    quoted = "".join(blocks(page, "console")) + "\n".join(
        re.findall(r"`(spirit train [a-z][^`]*)`", page.read_text())
    )
    for line in re.findall(r"(?:^|-m )spirit (.*)", quoted, re.MULTILINE):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        given = command.make_context("spirit", words).params
        if given.get("config"):
            assert load_experiment(given["config"], given["overrides"]).variants
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


@pytest.mark.slow
def test_the_kinetics_example_learns():
    for split, count in (("train", 4), ("val", 2)):
        for kind, colour in enumerate(COLOURS[:2]):
            (folder := Path(split, f"class{kind}")).mkdir(parents=True)
            for k in range(count):
                write(folder / f"{k}.mp4", frames=[np.full((32, 48, 3), colour + 5 * k)] * 9)
    small = "--epochs 12 --frames 2 --size 16 --batch-size 8"
    command = [sys.executable, REPOSITORY / "examples/kinetics.py", ".", *small.split()]
    assert subprocess.check_output(command, text=True).endswith("top-1 accuracy 1.000\n")


@pytest.mark.slow
def test_the_plain_pytorch_example_learns():
    write_folder(Path("a"), range(8)), write("b.mp4", 8, fps=1, first=4000)
    command = [sys.executable, REPOSITORY / "examples/plain_pytorch.py", "a", "b.mp4"]
    losses = [
        float(line.split()[-1]) for line in subprocess.check_output(command, text=True).splitlines()
    ]
    assert losses[-1] < losses[0] / 2
