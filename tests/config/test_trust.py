"""The question before `--trust-code` names all the files that would run, and no other."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from spirit.config.plugins import file_of
from spirit.config.plugins.trust import locate, trusting
from spirit.errors import InputError
from spirit.storage.files import write_text

WEIGHTS = Path("run/weights.safetensors")


def question(name):
    with pytest.raises(InputError, match="--trust-code") as error:
        locate(name, WEIGHTS)
    return str(error.value).partition("If you trust ")[2].partition(", add")[0].split(" and ")


@pytest.mark.parametrize("files", [["head.py"], ["code/head.py"], ["head.py", "code/head.py"]])
def test_the_file_that_is_asked_about_is_the_one_that_runs(files):
    for file in files:
        write_text(Path("run", file), "")
    with trusting(True):
        runs = file_of(locate("elsewhere/head.py:Head", WEIGHTS))
    assert question("elsewhere/head.py:Head") == [str(runs)]


def test_the_runs_other_code_and_a_packages_real_place_are_named(monkeypatch):
    for file in ("run/code/head.py", "run/code/reader.py", "run/code/ward.py", "site/ward.py"):
        write_text(Path(file), "raise SystemExit")
    monkeypatch.syspath_prepend(Path("site").absolute())
    write_text(Path("run/config.toml"), 'data.format = "reader.py:R"\ntrain.loss = "ward:Loss"')
    named = [Path(place.split()[-1]).relative_to(Path.cwd()) for place in question("head.py:H")]
    assert list(map(str, named)) == ["run/code/head.py", "run/code/reader.py", "site/ward.py"]


def test_trust_ends_with_its_call_and_does_not_reach_another_thread():
    write_text(Path("run/code/head.py"), "")
    with trusting(True), ThreadPoolExecutor(1) as pool:
        assert pool.submit(question, "head.py:Head").result()
    assert question("head.py:Head")
