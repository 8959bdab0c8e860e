"""The layout of MS-TCN: features/, groundTruth/, mapping.txt and splits/."""

from pathlib import Path

import numpy as np
import pytest
import tomllib
from command import refused, results, sets, spirit
from labelled import printed, write_files

RATE = "data.format_options.fps=15"


@pytest.fixture(autouse=True)
def layout():
    files = {"mapping.txt": "0 cut\n1 hold\n"}
    Path("d/features").mkdir(parents=True)
    for k in range(4):
        ids = np.repeat([1, 0], [150, 150 + 30 * k])
        noise = np.random.default_rng(k).normal(0, 0.1, (8, len(ids)))
        np.save(f"d/features/v{k}.npy", np.eye(8)[ids].T + noise)
        files[f"groundTruth/v{k}.txt"] = "".join(("cut\r\n", "hold\r\n")[id] for id in ids)
    for fold, tested in ((1, 3), (2, 0)):
        others = (f"v{k}.txt\n" for k in range(4) if k != tested)
        files[f"splits/train.split{fold}.bundle"] = "".join(others)
        files[f"splits/test.split{fold}.bundle"] = f"#bundle\n./groundTruth/v{tested}.txt\n"
    write_files(files, "d")


@pytest.mark.parametrize("format", ["table", "action-segmentation"])
def test_each_line_is_a_frame_at_the_rate_that_is_asked_for(format):
    assert "data.format_options.fps" in refused("data", "labels", "d", "--format", format)
    read = printed("d", "--format", format, *sets(RATE))
    assert read[:2] == ["v0,phase,0,10,hold", "v0,phase,10,20,cut"]


@pytest.mark.parametrize("rate", [RATE, "data.fps=15"])
def test_from_init_to_a_score_on_the_published_split(rate):
    spirit("init", "d", *sets(rate, "data.fold=2"))
    data = tomllib.loads(Path("spirit.toml").read_text())["data"]
    assert (data["train"], data["test"]) == (["v1", "v2", "v3"], ["v0"])
    assert results("train", "spirit.toml", "--out", "run")["accuracy"] > 0.9


def test_slips_are_named():
    write_files({"d/groundTruth/v1.txt": "hold\ncutt\n"})
    assert "v1.txt: line 2 has 'cutt'" in refused("data", "labels", "d", *sets(RATE))
    write_files({"d/more.csv": "video,start,end,phase\nv9,0,2,cut"})
    assert "more.csv. Move one" in refused("data", "labels", "d", *sets(RATE))
