"""A notice is said once, and one that bears on a score stays with it."""

import html
import json
import shutil
from pathlib import Path

import pytest
from command import sets, spirit
from mishaps import HERE, PHASES


def assert_kept(notice, said, results, report):
    assert said.count(notice) == 1
    assert sum(notice in kept for kept in results["protocol"]["notices"]) == 1
    page = html.unescape(Path(report).read_text())
    assert notice in page and str(Path.cwd()) not in page


@pytest.mark.slow
def test_notices_on_labels_recordings_and_models_are_in_results_and_reports(five_videos):
    rows = [f"{id},0,5,access\n{id},5,{7 if id == 'd' else 10},cut\n" for id in "abcde"]
    Path("data/labels.csv").write_text("video,start,end,phase\n" + "".join(rows))
    short = "d.mp4: is longer than its labels"
    trained = spirit(*PHASES, *HERE, "--out", "run", "--json")
    assert_kept(short, trained.stderr, json.loads(trained.stdout), "run/eval/test/report.html")
    # The recording is now known from the cache, and is not opened.
    again = spirit("eval", "run", "--json")
    assert_kept(short, again.stderr, json.loads(again.stdout), "run/eval/test/report.html")
    assert spirit("table", "run", "run/eval/test").stderr.count(short) == 1

    seen = spirit("eval", "run", *sets("data.test=[a,e]"), "--out", "o", "--json")
    assert_kept("was trained on a", seen.stderr, json.loads(seen.stdout), "o/report.html")
    assert short not in seen.stdout

    weights = shutil.copy("run/weights.safetensors", "w.safetensors")
    bare = spirit("eval", weights, *HERE, *sets("data.format=table"), "--out", "o", "--json")
    assert_kept("was trained on a, b", bare.stderr, json.loads(bare.stdout), "o/report.html")

    labels = "--data", "data", "--format", "table"
    scored = spirit("score", "run/eval/test/predictions", *labels, "--report", "r.html", "--json")
    assert_kept("not scored: a, b, c", scored.stderr, json.loads(scored.stdout), "r.html")
