"""A sequence model on `data.features`, with no video."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import invoke, refused, results, sets, spirit
from footage import write
from spirit import InputError
from spirit.config.schema import Data
from spirit.data.recordings import open_dataset
from spirit.inference import Predictor, Stream

# One video is as long as a row is wide.
LENGTHS = {"op1": 30, "op2": 36, "op3": 12, "op4": 27}
WIDTH = 12


def phases_of(id):
    return np.arange(LENGTHS[id]) * 3 // LENGTHS[id]


def rows_of(id):
    noise = np.random.default_rng(LENGTHS[id]).integers(-2, 3, (LENGTHS[id], WIDTH)) / 8
    return (2 * np.eye(WIDTH)[phases_of(id)] + noise).astype(np.float32)


def save(change=lambda rows: rows, ids=LENGTHS):
    for id in ids:
        saved = change(rows_of(id))
        for path in Path("data/features").glob(f"{id}.*"):
            path.unlink()
        if isinstance(saved, dict):
            np.savez(f"data/features/{id}", **saved)
        else:
            np.save(f"data/features/{id}", saved)


@pytest.fixture(autouse=True)
def labels():
    Path("data/features").mkdir(parents=True)
    lines = [
        f"{id},{k * length // 3},{(k + 1) * length // 3},{name}"
        for id, length in LENGTHS.items()
        for k, name in enumerate(["open", "work", "close"])
    ]
    Path("data/labels.csv").write_text("\n".join(["video,start,end,phase", *lines]))
    save()


def read(**settings):
    dataset = open_dataset(Data(root="data", format="table", features="data/features", **settings))
    return {v.id: dataset.features.labelled(v) for v in dataset.require_videos(dataset.ids)}


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda rows: rows.astype(np.float16), {}),
        (lambda rows: rows.astype(">f8"), {}),
        (lambda rows: rows.T, {}),
        (lambda rows: rows[:, None], {}),
        (lambda rows: {"arr_0": rows}, {}),
        (lambda rows: np.vstack([rows, rows[:1]]), {}),
        (lambda rows: rows.repeat(25, axis=0), {"fps": 25}),
        (lambda rows: {"features": rows.repeat(2, 0), "seconds": np.arange(2 * len(rows)) / 2}, {}),
    ],
)
def test_features_as_people_save_them_give_the_same_rows(change, settings):
    save(change)
    for id, (video, seconds, rows) in read(**settings).items():
        np.testing.assert_array_equal(rows[: LENGTHS[id]], rows_of(id), strict=True)
        assert seconds.tolist() == list(range(len(rows)))
        assert video.ids("phase").tolist() == phases_of(id).tolist()


def test_one_row_fewer_than_labels_is_no_fault():
    Path("data/labels.csv").unlink()
    for id in LENGTHS:
        lines = [f"{k}\t{'abc'[phase]}" for k, phase in enumerate(phases_of(id))]
        Path(f"data/{id}-phase.txt").write_text("\n".join(["Frame\tPhase", *lines]))
    save(lambda rows: rows[:-1])
    for id, (video, _, rows) in read(format_options={"fps": 1}).items():
        assert len(video.numbers) == len(rows) >= LENGTHS[id] - 1
        np.testing.assert_array_equal(rows[: LENGTHS[id] - 1], rows_of(id)[:-1])


@pytest.mark.parametrize(
    ("change", "ids", "message"),
    [
        (lambda rows: rows.repeat(25, axis=0), ["op2"], r"op2.npy: its rows fill 900 s.*data.fps"),
        (lambda rows: rows.repeat(3, axis=0)[::2], LENGTHS, r"op1.npy: its rows fill 45 s.* 30 s"),
        (lambda rows: rows[::2], ["op1"], r"op1.npy: its rows fill 15 s.*data.fps"),
        (lambda rows: rows[:, :5], ["op2"], r"op2.npy: has the shape \[36, 5\], where 12"),
        (lambda rows: np.where(rows > 2, np.nan, rows), ["op2"], "op2.npy: has NaN"),
        (lambda rows: rows.astype(float) * 1e300, ["op2"], "op2.npy: has NaN or infinite"),
        (lambda rows: rows.astype(object), ["op2"], "op2.npy: .*pickled objects"),
        (lambda rows: {"a": rows, "b": rows}, ["op2"], "op2.npz: holds a"),
        (lambda rows: {"features": rows, "seconds": [1]}, ["op2"], "op2.npz: its `seconds`"),
        (lambda rows: rows[:, 0], ["op2"], r"op2.npy: holds float32 \[36\]"),
    ],
)
def test_features_that_do_not_fit_are_refused(change, ids, message):
    save(change, ids)
    with pytest.raises(InputError, match=message):
        read()


def test_every_bad_file_is_named_and_no_pickle_is_loaded():
    class Loud:
        def __reduce__(self):
            return open, ("loaded", "w")

    Path("data/features/op1.npy").write_bytes(pickle.dumps(Loud()))
    Path("data/features/op2.npy").unlink()
    Path("data/features/op3.npy").write_bytes(Path("data/features/op3.npy").read_bytes()[:-9])
    checked = invoke(
        "data", "check", "data", "--format", "table", *sets("data.features=data/features")
    )
    assert all(f"op{k}.npy" in checked.stdout for k in (1, 2, 3))
    assert "Errors: 3" in checked.stdout
    assert not Path("loaded").exists()


@pytest.mark.parametrize(
    "model", [(), ("sequence.model=ms-tcn", "sequence.options.layers=2", "sequence.lr=0.01")]
)
@pytest.mark.slow
def test_from_a_folder_of_features_to_predictions(model, phase_run):
    save(lambda rows: rows.T)
    assert ".npy" not in spirit("init", "data", *sets("data.test=[op3]")).stderr
    trained = results("train", "spirit.toml", "--out", "run", *sets(*model))
    assert trained["accuracy"] > 0.8
    assert results("eval", "run")["accuracy"] == trained["accuracy"]
    spirit("predict", "run", "data/features", "--out", "phases")
    scores = Predictor("run").predict("data/features/op3.npy")
    assert (scores.values.argmax(axis=1) == phases_of("op3")).mean() == trained["accuracy"]
    assert len(list(Path("phases").glob("*-phase.txt"))) == 4

    video = write("case.mp4", 3, fps=1)
    for words in (
        ("predict", "run", video, "--out", "a.csv"),
        ("export", "run", "--out", "a.onnx"),
        ("review", "run", video, "--out", "review"),
        ("features", "run", video, "--out", "encoded"),
        ("eval", shutil.copy("run/weights.safetensors", "."), *sets("data.root=data")),
        ("train", "demo-phases", *sets("train.init=run")),
    ):
        assert "trained on data.features" in refused(*words)
    with pytest.raises(InputError, match=r"trained on data\.features"):
        Stream("run")
    assert "reads recordings" in refused("predict", phase_run, "data/features", "--out", "b.csv")
    refused("predict", "run", "data/features", "--out", "c.csv", "--overlay", "shown")
