import json
import shutil
from pathlib import Path

import tomllib
from command import BACKBONE, HEAD, invoke, refused, results, sets, spirit
from footage import write, write_folder
from PIL import Image
from spirit.config.experiments import load_config
from spirit.loader import open_frames


def test_from_a_hospitals_folder_to_a_report(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (root := tmp_path / "Hôpital Nord").mkdir()
    rows, cases = ["Annotations;;;;;", "Video;Start;End;Instrument;Verb;Target"], ["video,case"]
    for k in range(8):
        write(root / f"Opé {k}.mp4", 12, fps=1, first=50 * k)
        rows += [
            f"Opé {k}.mp4;0:01;5,5;Pince;saisir;vésicule",
            f"opé {k};4;0:00:09;crochet ;Couper;foie",
        ]
        cases.append(f"Opé {k},{k // 2}")
    (root / "étiquettes.csv").write_text("\n".join(rows), "utf-8-sig", newline="\r\n")
    (root / "videos.csv").write_text("\n".join(cases))

    spirit("init", "~/Hôpital Nord")
    assert "exists already" in refused("init", root)
    data = load_config("spirit.toml").data
    cases = [{int(id[-1]) // 2 for id in ids} for ids in (data.train, data.val, data.test)]
    assert list(map(len, cases)) == [3, 0, 1]
    assert (
        "Errors: 0."
        in spirit(
            "data", "check", "spirit.toml", "--contact-sheet", "sheet.png", "--show-out-of-body"
        ).stdout
    )
    assert Image.open("sheet.png").height > 1000
    assert "96 frames" in spirit("data", "pack", "spirit.toml", "--size", 32, 32).stdout
    trained = results("train", "spirit.toml", *sets(*BACKBONE, *HEAD), "--out", "run")
    assert trained["protocol"]["frames"] == 24
    assert "pince,saisir,vésicule" in Path("run/eval/test/report.html").read_text()
    scored = results("score", "run/eval/test/predictions.json", "--data", root, "--format", "table")
    assert scored["ap"] == trained["ap"]


def test_the_check_reports_all_problems_at_once(triplet_data):
    root = Path(shutil.copytree(triplet_data, "data"))

    def edit(id, change):
        change(
            content := json.loads((path := root / f"label_files_challenge/{id}.json").read_text())
        )
        path.write_text(json.dumps(content))

    (root / "videos/C1V1.mp4").rename(root / "videos/C9V9.mp4")
    (root / "videos/C1V2.mp4").unlink()
    (write_folder(root / "videos/C1V2", [0, 1, *range(3, 30)]) / "000005.png").write_bytes(b"?")
    write(root / "videos/C1V3.mp4", 8, fps=4)
    edit("C2V1", lambda labels: labels["annotations"].append({"image_id": 4, "category_id": 99}))
    edit(
        "C2V2",
        lambda labels: labels["annotations"].append(
            {"image_id": 6, "category_id": 0, "verb_id": 3}
        ),
    )
    edit(
        "C2V3",
        lambda labels: (
            labels["categories"]["triplet"].reverse() or labels["categories"]["triplet"].pop(0)
        ),
    )
    result = invoke(
        "data",
        "check",
        root,
        "--format",
        "multibypass",
        *sets("data.train=[C2V1]", "data.test=[C2V1]"),
    )
    assert result.exit_code == 1
    for problem in (
        "has labels for C1V1, but neither",
        "C9V9.mp4: has no labels",
        "C1V2: frame 2 is labelled but is missing",
        "000005.png",
        "C1V3.json: labels run past the end of C1V3.mp4",
        "C2V1.json: frame 4 has triplet id 99",
        "C2V2.json: frame 6 has instrument, verb and target",
        "C2V3.json: its triplets differ",
        "C2V1 is in train and in test",
        "centre C2 lacks",
    ):
        assert problem in result.stdout


def test_warnings_alone_leave_the_status_zero(real_data):
    printed = spirit(
        "data", "check", real_data / "cholect50-sample", "--format", "cholect50"
    ).stdout
    assert "files that are not frames" in printed
    assert "1008" in printed


def test_unlabelled_videos_lead_to_the_labelling_page_and_two_cases_both_train():
    Path("study").mkdir()
    for k in range(3):
        write(f"study/case{k}.mp4", 6, fps=1, first=20 * k)
    said = refused("init", "study")
    assert "has recordings, but no labels" in said and "spirit label " in said

    rows = "".join(f"case{k},0,3,open\ncase{k},3,6,cut\n" for k in range(2))
    Path("study/labels.csv").write_text("video,start,end,phase\n" + rows)
    said = spirit("init", "study").stderr
    assert "case2.mp4" in said and "spirit label " in said and "leave-one-out" in said
    data = tomllib.loads(Path("spirit.toml").read_text())["data"]
    assert (data["train"], data["val"], data["test"]) == (["case0", "case1"], [], [])
    spirit("train", "spirit.toml", *sets(*BACKBONE), "--out", "run")
    spirit("predict", "run", "study/case2.mp4", "--out", "phases")


def test_the_tolerance_that_init_writes_never_reaches_the_frame_of_another_label():
    Path("data").mkdir()
    for video in "ab":
        write(f"data/{video}.mp4", 30, fps=1, first=100 * (video == "b"))
    Path("data/labels.csv").write_text("video,start,end,phase\na,0,30,open\nb,0,30,close\n")
    spirit("init", "data")
    tolerance = load_config("spirit.toml").data.tolerance
    assert tolerance > 0
    assert open_frames("data/a.mp4", tolerance=tolerance).source_frames.tolist() == list(range(30))
