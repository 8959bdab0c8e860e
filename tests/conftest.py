import gc
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
from command import TINY, TINY_PHASES, sets, spirit
from hypothesis import settings
from spirit.errors import log
from spirit.training.runtime import nvidia

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Tests run side by side, and their models are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"
# Tests compare fp32 results exactly, so none sees a GPU, but for a `cuda` test's subprocess.
VISIBLE_GPUS = os.environ.setdefault("SPIRIT_TEST_GPUS", os.getenv("CUDA_VISIBLE_DEVICES", "all"))
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
DATA = os.environ.get("SPIRIT_TEST_DATA") and Path(os.environ["SPIRIT_TEST_DATA"]).resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if "chromium" in test.fixturenames:
            test.add_marker(pytest.mark.slow)


def pytest_runtest_setup():
    """Spare the garbage collector the million objects of torch and of earlier tests.

    Going through them again and again would be a quarter of many tests' time.
    """
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def gpus_for_cuda_tests(request, monkeypatch):
    if not request.node.get_closest_marker("cuda"):
        return
    if VISIBLE_GPUS == "all":
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    else:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE_GPUS)
    if nvidia.are_hidden() or not nvidia.find_cards().names:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def real_data():
    if not DATA:
        pytest.skip("needs real data: set SPIRIT_TEST_DATA to its folder")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def cache_of_shared_fixtures(tmp_path_factory):
    os.environ["SPIRIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SPIRIT_CACHE", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def fresh_logger():
    """A command gives our logger a handler and a level, which the next test must not inherit."""
    yield
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def no_packages_left_imported(tmp_path):
    """Forget the modules that a test wrote, since another may write its own of the same name."""
    before = set(sys.modules)
    yield
    added = set(sys.modules) - before
    written = {path.stem for path in tmp_path.glob("*")} - before
    for name in added:
        if name.partition(".")[0] in written and _lies_in(sys.modules[name], tmp_path):
            del sys.modules[name]


def _lies_in(module, folder):
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(place and Path(place).resolve().is_relative_to(folder) for place in places)


@pytest.fixture(autouse=True)
def shared_folders_stay_as_they_are(request):
    """Fail a test that writes into a run or a dataset that the whole session shares."""
    names = {"triplet_run", "phase_run", "triplet_data", "phase_data"} & {*request.fixturenames}
    folders = [request.getfixturevalue(name) for name in names]

    def files():
        paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        return {path: path.stat().st_mtime_ns for path in paths}

    before = files()
    yield
    assert files() == before, "copy the shared folder before writing into it, or pass --out"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def nothing_to_hide(monkeypatch):
    """Have hiding take the tests' generated footage for the demo's, which it shows whole."""
    monkeypatch.setattr("spirit.study.hiding.frames.is_sealed", lambda path: True)


@pytest.fixture
def notices(monkeypatch):
    """The notices that are logged during a test."""
    handler, said = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: said.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    return said


@pytest.fixture(scope="session")
def triplet_data(tmp_path_factory):
    """Six videos of about 20 s in the MultiBypass layout: C1V1 to C2V3."""
    from spirit.data.demo.datasets import write_triplets

    write_triplets(root := tmp_path_factory.mktemp("triplets"), videos=6, episodes=2)
    return root


@pytest.fixture(scope="session")
def phase_data(tmp_path_factory):
    """Five videos of about 110 s in the table format: a01 to a05."""
    from spirit.data.demo.datasets import write_phases

    write_phases(root := tmp_path_factory.mktemp("phases"), shifted=False, videos=5)
    return root


@pytest.fixture(scope="session")
def triplets(triplet_data):
    """Arguments that train a tiny triplet model."""
    lists = "data.train=[C1V1,C2V1,C1V2]", "data.val=[C2V2]", "data.test=[C1V3,C2V3]"
    return ["train", "allcenters", *sets(f"data.root={triplet_data}", *lists, *TINY)]


@pytest.fixture(scope="session")
def phases(phase_data):
    """Arguments that train a tiny phase model."""
    lists = "data.train=[a01,a02]", "data.val=[a03]", "data.test=[a04,a05]"
    return ["train", "demo-phases", *sets(f"data.root={phase_data}", *lists, *TINY_PHASES)]


@pytest.fixture(scope="session")
def triplet_run(triplets, tmp_path_factory):
    spirit(*triplets, "--out", run := tmp_path_factory.mktemp("run"), *sets("train.epochs=2"))
    return run


@pytest.fixture(scope="session")
def phase_run(phases, tmp_path_factory):
    spirit(*phases, "--out", run := tmp_path_factory.mktemp("run"))
    return run


@pytest.fixture(scope="session")
def _five_videos(tmp_path_factory):
    from mishaps import write_dataset

    return write_dataset(tmp_path_factory.mktemp("five"))


@pytest.fixture
def five_videos(_five_videos, tmp_path, monkeypatch):
    """Videos a to e to spoil, in `data`, with phases and triplets; and an empty `cache`."""
    monkeypatch.setenv("SPIRIT_CACHE", str(tmp_path / "cache"))
    return Path(shutil.copytree(_five_videos, "data"))


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    # Playwright's own builds of Chromium cannot play H.264.
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome: on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        # The flag lets a test read the pixels of a video on disk.
        flags = ["--allow-file-access-from-files", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(chromium):
    """Open a review folder. The page must raise no error, and ask for nothing outside it."""
    from browsing import Visit

    context = chromium.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    visits = {}

    def open_folder(folder):
        visits[opened := Visit(context, folder)] = Path(folder).resolve().as_uri()
        return opened

    yield open_folder
    context.close()
    for opened, address in visits.items():
        assert not opened.faults
        assert all(url.startswith((address, "blob:", "data:")) for url in opened.requests)
