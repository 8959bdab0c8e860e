import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from command import python, refused, results, spirit
from spirit.models.weights import load_model, save_model


@pytest.fixture
def predictions(triplet_run):
    return json.loads((triplet_run / "eval/test/predictions.json").read_text())


def score(predictions, root):
    Path("p.json").write_text(json.dumps(predictions))
    return "score", "p.json", "--data", root, "--format", "multibypass"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda p: p["C1V3"].pop("4"),
            r"C1V3 has no prediction for 1 of its \d+ labelled frames: 4",
        ),
        (lambda p: p["C1V3"]["4"].pop(), "C1V3, frame 4 has 15 scores, for 16 triplets"),
        (lambda p: p["C1V3"]["4"].__setitem__(0, float("nan")), "C1V3 has NaN .* frame 4"),
        (
            lambda p: p["C1V3"]["4"].__setitem__(0, "0.5"),
            "frame 4 has a score that is not a number",
        ),
        (lambda p: p["C1V3"].update({"04": p["C1V3"]["4"]}), "frame 4 twice"),
        (lambda p: p.update(C7V7={}), "predicts C7V7, without labels"),
        (lambda p: p.clear(), "holds no video"),
    ],
)
def test_faulty_predictions_are_named(predictions, triplet_data, spoil, cause):
    spoil(predictions)
    assert re.search(cause, refused(*score(predictions, triplet_data)))


def test_extra_frames_get_a_notice_and_change_nothing(predictions, triplet_data):
    clean = spirit(*score(predictions, triplet_data))
    predictions["C1V3"]["900"] = [1] * 16
    extra = spirit(*score(predictions, triplet_data))
    assert "C1V3: 1 predicted frames have no label: 900" in extra.stderr
    assert extra.stdout == clean.stdout


def test_scoring_imports_no_torch(predictions, triplet_data):
    code = "from spirit.cli import main, sys; main(standalone_mode=False); print(*sys.modules)"
    loaded = python(code, *score(predictions, triplet_data), "--report", "r.html").split()
    assert "numpy" in loaded and "torch" not in loaded


def test_compare_takes_runs_and_predictions(predictions, triplet_run, triplet_data):
    flipped = {
        id: {n: [-s for s in row] for n, row in rows.items()} for id, rows in predictions.items()
    }
    theirs = results(*(command := score(flipped, triplet_data)))["by_video"]
    ours = json.loads((triplet_run / "eval/test/results.json").read_text())["by_video"]
    outcome = results("compare", triplet_run, *command[1:])
    assert outcome["mean_difference"] == pytest.approx(
        sum(ours[id]["ivt"] - theirs[id]["ivt"] for id in ours) / 2
    )
    assert "p = 1" in spirit("compare", triplet_run, triplet_run / "eval/test").stdout
    stored = triplet_run / "eval/test"
    assert "other options" in refused("compare", stored, stored, "--no-nulls")
    del flipped["C1V3"]
    assert "only one scores C1V3" in refused(
        "compare", triplet_run, *score(flipped, triplet_data)[1:]
    )


def test_names_stay_text_in_tables(triplet_run):
    shutil.copytree(triplet_run, name := "=A1&$x_|<b>%")
    spirit("table", triplet_run, name, "--out", "paper")
    assert (
        r"=A1\&\$x\_\textbar{}\textless{}b\textgreater{}\%" in Path("paper/table.tex").read_text()
    )
    assert r"=A1\&\$x\_\|\<b\>%" in Path("paper/table.md").read_text()
    header, _, row = csv.reader(Path("paper/table.csv").read_text("utf-8-sig").splitlines())
    expected = json.loads((triplet_run / "eval/test/results.json").read_text())["ap"]["ivt"]
    assert (row[0], float(row[header.index("AP_IVT")])) == (
        f"'{name}",
        pytest.approx(100 * expected, abs=1e-3),
    )
    assert {path.name for path in Path("paper").glob("b*")} == {
        "boxes.png",
        "boxes.pdf",
        "bars.png",
        "bars.pdf",
    }


def test_names_stay_text_in_the_report():
    hostile = r"<img src=x onerror=alert(1)>$\frac$"
    Path("labels.csv").write_text(f"video,start,end,phase\n<i>v,0,2,{hostile}\n<i>v,2,4,b\n")
    Path("p").mkdir()
    Path("p/<i>v-phase.txt").write_text("0\t0\n1\t1\n2\t1\n3\t1\n")
    spirit("score", "p", "--data", ".", "--format", "table", "--report", "r.html")
    page = Path("r.html").read_text()
    assert "&lt;img src=x" in page and "&lt;i&gt;v" in page
    assert "<i>" not in page and "<img src=x" not in page


@pytest.mark.parametrize("run", ["triplet_run", "phase_run"])
def test_a_report_is_self_contained_and_shows_frames_only_on_request(run, request):
    run = request.getfixturevalue(run)
    plain = (run / "eval/test/report.html").read_text()
    assert {link[:15] for link in re.findall(r'(?:src|href)="([^"]*)', plain)} == {
        "data:image/png;"
    }
    # So short a training may leave no triplet's score over a half, and thus no mistake.
    model = load_model(weights := Path(shutil.copytree(run, "bold"), "weights.safetensors"))
    for name, parameter in model.head.readouts.named_parameters():
        if name.startswith("ivt") and name.endswith("bias"):
            parameter.data += 5
    save_model(model, weights)
    spirit("eval", "bold", "--mistakes", 2, "--out", "shown")
    assert Path("shown/report.html").read_text().count("data:image/jpeg") == 2
