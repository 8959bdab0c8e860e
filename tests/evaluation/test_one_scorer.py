"""`train`, `eval`, `score` and the report over folds agree on every figure and caution."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import spirit as package
from command import TINY, refused, results, sets, spirit
from spirit.evaluation.reports.cautions import cautions
from spirit.evaluation.reports.palette import class_colours

LABELS = "--data", "d", "--format", "table"
NAMES = ["access", "bleed", "cut", "drain"]


def figures(found):
    """Leave out what only says where the predictions came from."""
    others = ("protocol", "run", "dataset", "folds", "versions")
    return {key: value for key, value in found.items() if key not in others}


def assert_close(a, b):
    def rounded(value):
        return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 6))

    assert rounded(a) == rounded(b)


@pytest.fixture
def config():
    """Four cases as noisy features. Each has a pause, and only v3 has the phase `drain`."""
    rng, rows = np.random.default_rng(0), ["video,start,end,phase"]
    Path("d").mkdir(), Path("f").mkdir()
    for k in range(4):
        lengths = [40 - 9 * k, 5, 5 + k, 10 + 9 * k, 6]
        ids, ends = [0, 0, 1, 2, 2 + (k == 3)], np.cumsum(lengths)
        for place in (0, 2, 3, 4):
            rows.append(f"v{k},{ends[place] - lengths[place]},{ends[place]},{NAMES[ids[place]]}")
        np.save(f"f/v{k}.npy", np.eye(6)[np.repeat(ids, lengths)] + rng.normal(size=(ends[-1], 6)))
    Path("d/labels.csv").write_text("\n".join(rows))
    Path("c.toml").write_text(
        'task = "phases"\nsequence.model = "hmm-ensemble"\n'
        '[data]\nroot = "d"\nformat = "table"\nfeatures = "f"\nval = []\n'
    )
    return "c.toml"


def test_every_way_to_score_a_run_gives_the_same(config):
    lists = sets("data.train=[v0,v1]", "data.test=[v2,v3]", "data.background=bleed")
    trained = results("train", config, *lists, "--out", "run")
    assert results("eval", "run") == trained
    scored = results("score", "run/eval/test/predictions", *LABELS, "--background", "bleed")
    assert_close(figures(scored), figures(trained))
    assert cautions([scored]) == cautions([trained]) != []

    returned = package.predict("run", ["f/v2.npy", "f/v3.npy"], out="p")
    spirit("predict", "run", "f/v2.npy", "f/v3.npy", "--out", "p.csv")
    for predictions in (returned, "p", "p.csv"):
        scored = package.score(predictions, data="d", format="table", background="bleed")
        assert_close(figures(scored), {key: trained[key] for key in figures(scored)})
        assert scored["protocol"]["mode"] == "offline"
    with pytest.raises(package.InputError, match="by its name"):
        package.score(returned["v2"], data="d", format="table")
    dropped = results("score", "p", *LABELS, *sets("data.drop=[v3]"))
    assert dropped["protocol"]["videos"] == ["v2"]
    assert "does not use data.split" in refused("score", "p", *LABELS, *sets("data.split=random"))


@pytest.mark.slow
def test_the_report_over_folds_has_the_terminals_figures_and_cautions(config):
    printed = spirit("train", config, *sets("data.split=leave-one-out"), "--out", "runs").stdout
    together = json.loads(Path("runs/eval/test/results.json").read_text())
    page = html.unescape(Path("runs/eval/test/report.html").read_text())
    Path("all").mkdir()
    for path in Path("runs").glob("fold-*/eval/test/predictions/v*"):
        shutil.copy(path, "all")
    scored = figures(results("score", "all", *LABELS))
    del scored["commonest_phase"]
    assert_close(scored, {key: together[key] for key in scored})
    assert together["live"]["accuracy"] == pytest.approx(
        np.mean([fold["live"]["accuracy"] for fold in together["folds"]])
    )
    duration_error = f"{100 * together['duration_error']:.1f}"
    for text in (printed, page, spirit("table", "runs").stdout):
        assert f"{duration_error} ± " in text
        assert re.search(r'in 1 of 4 runs: ("\w+", )*"drain"', text)
    said = [line.removeprefix("Caution: ") for line in printed.splitlines() if "Caution" in line]
    assert said and all(caution in page for caution in said)

    stored = Path("runs/fold-1/eval/test/results.json")
    fold = json.loads(stored.read_text())
    fold["protocol"]["notices"].append("A notice on fold 1")
    stored.write_text(json.dumps(fold))
    Path("runs/run.json").write_text(
        json.dumps(json.loads(Path("runs/run.json").read_text()) | {"finished": False})
    )
    spirit("train", "runs", "--resume")
    assert "A notice on fold 1" in Path("runs/eval/test/report.html").read_text()
    relaxed = results("eval", "runs", "--relaxed", 3)["all_folds"]
    assert relaxed["accuracy"] > together["accuracy"]


@pytest.mark.slow
def test_the_report_over_folds_scores_every_track_and_output(five_videos):
    data = "data.root=data", "data.format=table", "data.split=leave-one-out", "data.train=[a,b]"
    given = sets(*TINY, *data, "tracks=[triplet,phase]")
    together = results("train", "allcenters", "--out", "folds", *given)["all_folds"]
    accuracies = [fold["tracks"]["phase"]["accuracy"] for fold in together["folds"]]
    assert together["tracks"]["phase"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert together["own_heads_ap"]["i"] > 0


def test_a_report_opens_with_a_verdict_and_explains_each_metric():
    Path("d").mkdir(), Path("p").mkdir()
    Path("d/labels.csv").write_text("video,start,end,phase\nv,0,600,access\nv,600,900,切除\n")
    np.save("p/v.npy", np.repeat([0, 1], [510, 390]))
    spirit("score", "p", *LABELS, "--report", "r.html")
    page = html.unescape(Path("r.html").read_text())
    verdict = re.search(r'</h1>\s*<p class="verdict">(.*?)</p>', page)[1]
    assert "the right phase 90.0% of the time" in verdict and "off by 1.5 minutes" in verdict
    titles = set(re.findall(r"<th[^>]*>([^<]+)</th>", page)) - {"%", "Phase", "Video", "Frames"}
    assert len(titles) > 15 and titles <= set(re.findall(r"<dt>(.*?)</dt>", page))
    assert f'background: {class_colours(2)[1]}"></span>切除' in page
