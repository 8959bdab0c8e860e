"""One model for several tracks, each learnt where it is labelled."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command import BACKBONE, HEAD, refused, results, sets, spirit
from footage import write
from labelled import printed, write_files
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.card import read_card
from spirit.storage.runs.folder import Run

TRACKS = 'tracks=["triplet","phase","step","smoke"]'
SETTINGS = (*BACKBONE, *HEAD, "data.format=table", "data.clip_len=1", "train.batch_size=8")
SETTINGS += ("model.frozen_blocks=all", "train.augment=none", "train.lr=1e-2", "data.val=[]")
LABELS = ["--data", "data", "--format", "table"]
# What each colour shows. The last is in no video that has triplets, but for the test video.
SCENES = {
    (200, 0, 0): ("hook,cut,duct", "open", "enter", ""),
    (0, 200, 0): ("", "open", "look", "thick"),
    (0, 0, 200): ("grasper,pull,fat", "work", "pull", ""),
    (200, 200, 200): ("", "close", "leave", "thick"),
}


def write_study(root):
    rows = ["video,track,start,end,label"]
    for k, (id, count) in enumerate({"a": 3, "b": 3, "phases-only": 4, "test": 4}.items()):
        scenes = list(SCENES.items())[:count]
        frames = [np.full((32, 32, 3), rgb, np.uint8) + k for rgb, _ in scenes for _ in range(4)]
        root.mkdir(exist_ok=True)
        write(root / f"{id}.mp4", frames=frames, fps=1)
        for n, (_, labels) in enumerate(scenes):
            for track, label in zip(("triplet", "phase", "step", "smoke"), labels, strict=True):
                if track != "triplet" or id != "phases-only":
                    rows.append(f'{id},{track},{4 * n},{4 * n + 4},"{label}"')
    write_files({"labels.csv": "\n".join(rows)}, root)


def train(root, out, *settings):
    given = sets(f"data.root={root}", *SETTINGS, "data.test=[test]", "data.val_share=0", *settings)
    return ["train", "allcenters", "--out", out, *given, *sets("data.split=random")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_study((root := tmp_path_factory.mktemp("tracks")) / "data")
    spirit(*train(root / "data", root / "run", TRACKS, "train.epochs=30"))
    return root


@pytest.fixture
def trained(study):
    for name in ("data", "run"):
        Path(name).symlink_to(study / name)


@pytest.mark.slow
def test_each_track_is_learnt_where_it_is_labelled_and_is_evaluated(trained):
    assert "phases-only" in json.loads(Path("run/run.json").read_text())["split"]["lists"]["train"]
    evaluated = results("eval", "run")
    phase, step, smoke = (evaluated["tracks"][track] for track in ("phase", "step", "smoke"))
    assert (evaluated["ap"]["ivt"], phase["accuracy"]) == (1, 1)
    assert (step["accuracy"], smoke["metrics"]["mAP"]) == (1, 1)
    modes = [one["protocol"]["mode"] for one in (evaluated, phase, step, smoke)]
    assert modes == ["online", "offline", "offline", "online"]
    assert results("table", "run", "--task", "step")["rows"]["run"][0]["edit"] == step["edit"]
    assert "has no results for events" in refused("table", "run", "--task", "events")
    assert "The track step, on 1 video" in spirit("eval", "run").stdout
    assert "The track phase" in Path("run/eval/test/report.html").read_text()
    assert results("score", "run/eval/test/phase/predictions", *LABELS)["accuracy"] == 1


def test_a_frame_without_triplet_labels_teaches_nothing_of_triplets(trained):
    """The grasper is in view there, so taking it as absent would halve its score."""
    scores = Predictor("run").predict("data/phases-only.mp4")
    grasper = Predictor("run").classes.index("grasper,pull,fat")
    assert scores.values[8:12, grasper].min() > 0.95


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_each_track_is_predicted_into_a_file_that_is_scored(trained, suffix):
    spirit("predict", "run", "data/test.mp4", "--out", f"p{suffix}", "--segments", "s.csv")
    assert results("score", f"p{suffix}", *LABELS)["ap"]["ivt"] == 1
    assert results("score", f"p-smoke{suffix}", *LABELS)["metrics"]["mAP"] == 1
    assert results("score", f"p-phase{suffix}", *LABELS)["accuracy"] == 1
    for name in (f"p-step{suffix}", "s-step.csv"):
        assert results("score", name, *LABELS)["accuracy"] == 1
    rows = csv.DictReader(Path("s-phase.csv").read_text("utf-8-sig").splitlines())
    assert [(row["phase"], row["end"]) for row in rows] == [
        ("open", "8"),
        ("work", "12"),
        ("close", "16"),
    ]


@pytest.mark.slow
def test_a_stream_and_an_exported_model_give_every_track(trained):
    whole, stream = Predictor("run").predict("data/test.mp4"), Stream("run")
    spirit("export", "run", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["tracks"]) == stream.tracks
    state = np.zeros(next(i.shape for i in session.get_inputs() if i.name == "state"), np.float32)
    for k, frame in enumerate(open_frames("data/test.mp4", size=(32, 32)).read(range(16))):
        stream.push(frame, k)
        state, step = session.run(["next_state", "scores_step"], {"frame": frame, "state": state})
        np.testing.assert_allclose(step, stream.scores["step"], atol=1e-4)
        np.testing.assert_allclose(stream.scores["smoke"], whole.further["smoke"][k], atol=1e-4)
        # Live, the sequence models of phases and steps have only the past.
        for track in ("phase", "step"):
            assert stream.scores[track].argmax() == whole.further[track][k].argmax()
    last = json.loads(spirit("live", "run", "data/test.mp4").stdout.splitlines()[-1])
    assert last["tracks"]["phase"]["labels"] == ["close"]


def test_each_track_has_a_page_whose_file_reads_back_as_that_track(trained, visit):
    spirit("review", "run", "data/test.mp4", "--out", "review", "--show-out-of-body")
    assert len(list(Path("review/videos").iterdir())) == 1
    opened = visit("review")
    opened.page.click("text=steps")
    opened.save("saved")
    assert printed("saved") == [row for row in printed("data") if row.startswith("test,step")]


@pytest.mark.slow
def test_the_config_that_init_writes_takes_further_tracks(trained):
    spirit("init", "data", *sets("data.test=[test]"))
    small = sets(*BACKBONE, "model.frozen_blocks=all", "model.head_options.prototypes=16", TRACKS)
    more = sets("data.clip_len=1", "data.train=[a,b,phases-only]")
    evaluated = results("train", "spirit.toml", *small, *more, "--out", "fitted")
    assert (evaluated["ap"]["ivt"], evaluated["tracks"]["phase"]["accuracy"]) == (1, 1)


@pytest.mark.slow
def test_the_first_track_gives_the_task(trained):
    evaluated = results(*train("data", "steps", 'tracks=["step","triplet"]', "sequence.model=hmm"))
    assert evaluated["protocol"]["task"] == "steps" and evaluated["tracks"]["triplet"]["ap"]
    assert "holds no labels for events" in refused(*train("data", "x", "tracks=[phase,event]"))
    assert "first of tracks must be" in refused(*train("data", "x", "tracks=[smoke]"))


@pytest.mark.parametrize("tracks", ["[phase,step,smoke]", "[triplet,step,phase]"])
@pytest.mark.slow
def test_tracks_added_to_the_phase_config_of_init_are_fitted_without_epochs(trained, tracks):
    spirit(
        "init",
        "data",
        "--task",
        "phases",
        *sets("data.test=[test]", "data.train=[a,b,phases-only]"),
    )
    small = sets(*BACKBONE, "model.frozen_blocks=all", f"tracks={tracks}")
    evaluated = results("train", "spirit.toml", *small, "--out", "fitted")
    assert not Run(Path("fitted")).log()
    assert [path.name for path in Path("fitted").glob("*.safetensors")] == ["weights.safetensors"]
    first = tracks.strip("[]").split(",")[0]
    by_track = {first: evaluated} | evaluated["tracks"]
    assert by_track["phase"]["edit"] == by_track["step"]["edit"] == 1
    if "smoke" in by_track:
        assert by_track["smoke"]["metrics"]["mAP"] == 1
    else:
        assert by_track["triplet"]["ap"]["ivt"] == 1


@pytest.mark.parametrize("model", ["hmm-ensemble", "tcn"])
@pytest.mark.slow
def test_a_tracks_sequence_model_is_the_same_whichever_track_comes_first(model):
    rng, rows = np.random.default_rng(0), ["video,track,start,end,label"]
    Path("features").mkdir()
    step_counts = np.zeros(4, int)
    for video in "abcd":
        steps = np.repeat(range(4), lengths := rng.integers(10, 20, 4))
        step_counts += lengths * (video != "d")
        np.save(f"features/{video}.npy", np.eye(8)[steps] + 0.5 * rng.normal(size=(len(steps), 8)))
        for step, end in enumerate(lengths.cumsum()):
            times = f"{end - lengths[step]},{end}"
            rows += [f"{video},step,{times},s{step}", f"{video},phase,{times},p{step // 2}"]
    write_files({"labels.csv": "\n".join(rows)}, Path("data"))
    Path("config.toml").write_text(
        'data = {root = "data", format = "table", features = "features", train = ["a", "b", "c"], '
        f'val = [], test = ["d"]}}\nsequence = {{model = "{model}", epochs = 2}}'
    )
    scores = []
    for name, tracks in (("first", "[phase,step]"), ("second", "[step,phase]")):
        spirit("train", "config.toml", *sets(f"tracks={tracks}"), "--out", name)
        scores.append(Predictor(name).predict("features/d.npy"))
    as_further, as_first = results("eval", "first")["tracks"]["step"], results("eval", "second")
    assert as_further["commonest_phase"] == as_first["commonest_phase"]
    assert read_card(Run(Path("first")).weights).counts_of("step") == step_counts.tolist()
    # A network's dropout is drawn by its stage's name, so its two runs differ a little.
    tolerance = 1e-6 if model == "hmm-ensemble" else 0.1
    np.testing.assert_allclose(scores[0].values, scores[1].further["phase"], atol=tolerance)
    np.testing.assert_allclose(scores[0].further["step"], scores[1].values, atol=tolerance)
