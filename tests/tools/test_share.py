import json
import re
import shutil
from pathlib import Path

import pytest
from command import REPOSITORY, refused, results, sets, spirit
from footage import write
from hub import local_hub
from huggingface_hub import ModelCard
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from spirit.inference import Predictor, Stream
from spirit.storage.runs.folder import Run

SHARING = "--out", "upload", "--licence", "CC BY-NC 4.0"


@pytest.fixture
def hub(monkeypatch):
    with local_hub(monkeypatch) as hub:
        yield hub


def upload(hub):
    files = [path for path in Path("upload").rglob("*") if path.is_file()]
    files = {str(path.relative_to("upload")): path.read_bytes() for path in files}
    return files, hub.publish("lab/model", files)


def test_a_shared_model_names_no_video_or_path_and_opens_by_its_name(
    hub, phase_run, phases, phase_data
):
    weights = Path(shutil.copytree(phase_run, "run"), "weights.safetensors")
    with safe_open(weights, "numpy") as file:
        card = json.loads(file.metadata()["spirit"])
    card["model"]["backbone"] = "/home/dr-who/models/vit"
    save_file(load_file(weights), weights, {"spirit": json.dumps(card)})
    assert "a01 is named in --data" in refused("share", "run", *SHARING, "--data", "Not A01.")
    assert "did you mean cc-by-nc-4.0?" in refused("share", "run", *SHARING[:3], "CC BY-NC")
    spirit("share", "run", *SHARING, "--data", "Drawn operations.")
    assert "is not empty" in refused("share", "run", *SHARING)

    files, commit = upload(hub)
    assert sorted(files) == ["README.md", "weights.safetensors"]
    header = files["weights.safetensors"][
        : 8 + int.from_bytes(files["weights.safetensors"][:8], "little")
    ]
    for secret in ("a01", "a02", "a03", "a04", "a05", "dr-who", str(phase_data.parent)):
        # A name such as a02 may occur by chance within a hash.
        alone = rb"(?<![0-9a-f])%s(?![0-9a-f])" % re.escape(secret.encode())
        assert not re.search(alone, header + files["README.md"])
    readme, accuracy = ModelCard(files["README.md"].decode()), results("eval", "run")["accuracy"]
    assert readme.data.license == "cc-by-nc-4.0"
    facts = "Drawn operations.", "2 train, 1 val, 2 test", f"| Accuracy | {100 * accuracy:.1f} |"
    assert all(fact in readme.text for fact in (*facts, *Predictor("run").classes))

    video, name = write("case.mp4", 3, fps=1), "hf://lab/model"
    assert (Predictor(name).predict(video).values == Predictor("run").predict(video).values).all()
    assert Stream(f"{name}@{commit}").classes == Predictor("run").classes
    spirit("predict", name, video, "--out", "scores.csv")
    data = sets(f"data.root={phase_data}", "data.format=table", "data.test=[a04,a05]")
    scored = results("eval", name, *data)
    assert (scored["run"], scored["accuracy"]) == (name, accuracy)
    assert "no such model" in refused("predict", "hf://lab/other", video, "--out", "other.csv")


@pytest.mark.slow
def test_shared_code_needs_trust_and_training_starts_from_the_hub(hub, phases):
    head = REPOSITORY / "examples/own_head.py"
    quick = sets("data.train=[a01]", "data.test=[a04]", "data.clip_len=1", "sequence.model=none")
    spirit(*phases, *quick, "--out", "run", *sets(f"model.head={head}:Head"))
    spirit("share", "run", *SHARING, "--trust-code")
    assert upload(hub)[0]["code/own_head.py"] == head.read_bytes()
    words = *phases, *quick, "--out", "tuned", *sets("train.init=hf://lab/model")
    assert "--trust-code" in refused(*words)
    spirit(*words, "--trust-code")
    assert str(Run(Path("tuned")).config.train.init) == "hf:/lab/model"
    Path("run/code/own_head.py").write_text(head.read_text() + 'DATA = "/mnt/ward/smith.mp4"\n')
    shutil.rmtree("upload")
    assert "/mnt/ward/smith.mp4" in refused("share", "run", *SHARING, "--trust-code")
    assert not Path("upload").exists()
