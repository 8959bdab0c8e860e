import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from command import refused, results, sets, spirit
from hypothesis import given
from hypothesis import strategies as st
from spirit.data.labels.classes import name_key, tidy
from spirit.data.readers.phase_file import read_phase_file
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.predictions.about import About
from spirit.evaluation.predictions.phases import read_phases, write_phases
from spirit.evaluation.predictions.scores import Scores

NAMES = ("port placement", "cut, then seal", "close")
ROWS = [(0, 0), (25, 0), (50, 1), (75, 2)]
NUMBERED = tuple("1234567")


def saved(text, name="v-phase.txt"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{frame} {name}"),
        ("", "{frame},{name}"),
        ("Frame\tPhase\n", "{frame}\t\t{name}"),
        ("", "{frame}.0\t{id}.0"),
        ("", "{frame:.18e} {id:.18e}"),
        ("", "{name}\t{frame}"),
        ("", "{name} {frame}"),
        ("", "{id};{frame}"),
        ("Phase\tFrame\n", "{name}\t{frame}"),
        ("", "{frame}\t{name}\t0.93"),
        ("", 'v,{frame},"{name}"'),
        ("Case 12\n\nFrame\tPhase\tNote\n", "{frame}\t{id}\t"),
        ("Frame\tTruth\tPrediction\n", "{frame}\t1\t{id}"),
        ("\tframe\tphase\n", "{k}\t{frame}\t{id}"),
    ],
)
def test_a_phase_file_reads_the_same_however_it_was_saved(header, row):
    lines = [row.format(k=k, frame=n, id=id, name=NAMES[id]) for k, (n, id) in enumerate(ROWS)]
    numbers, phases = read_phase_file(saved(header + "\n".join(lines)), NAMES)
    assert list(zip(numbers, phases, strict=True)) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\t0\t1\n25\t0\t1\n50\t1\t2\n", "not clear which of its 3 columns"),
        ("0\t0\t1\n25\t0\tcloze\n50\t1\t2\n", "not clear which of its 3 columns"),
        ("0\t0\n0.5\t1\n25\t1\n", "row 2 is not a frame number"),
        ("cloze\t0\nclose\t25\nclose\t50\n", "'cloze'.*did you mean close|row 1 is not"),
        ("0\t1\n25\t2\n50\t3\n", "--phases-as ids-from-1"),
        ("Frame\tPhase\tScore\n0\t0\t0.9\n25\t\t1\n", "row 3 is not a frame number"),
        ("Frame\tPhase\n", "has no row"),
    ],
)
def test_a_doubtful_phase_file_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_phase_file(saved(text), NAMES)


@pytest.mark.parametrize(
    ("values", "spelling", "expected"),
    [
        ("0136", None, [0, 1, 3, 6]),
        ("1247", None, [0, 1, 3, 6]),
        ("1246", "names", [0, 1, 3, 5]),
        ("1246", "ids", [1, 2, 4, 6]),
        ("1246", None, "could be names, or ids from 0"),
        ("0127", None, "0, which is only an id, and phase 7, which is only a name"),
    ],
)
def test_numbers_are_names_or_ids_throughout_a_file(values, spelling, expected):
    path = saved("".join(f"{25 * k}\t{value}\n" for k, value in enumerate(values)))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_phase_file(path, NUMBERED, spelling)
    else:
        assert read_phase_file(path, NUMBERED, spelling)[1].tolist() == expected


awkward_names = st.lists(
    st.text('012-=, ."a', min_size=1, max_size=3).map(tidy).filter(bool),
    min_size=2,
    max_size=5,
    unique_by=name_key,
)


@given(names=awkward_names, seed=st.integers(0, 99))
def test_our_own_phase_files_read_back(tmp_path_factory, names, seed):
    folder = tmp_path_factory.mktemp("ours")
    values = np.random.default_rng(seed).random((4, len(names)))
    write_phases(
        folder, {"v": Scores(np.arange(4), np.arange(4), values)}, About(Classes(phases=names))
    )
    assert np.array_equal(read_phases(folder / "v-phase.txt", names).phases, values.argmax(axis=1))
    (folder / "about.json").unlink()
    assert np.array_equal(read_phases(folder / "v-phase.txt", names).phases, values.argmax(axis=1))


def test_our_files_with_a_plain_header_hold_names_in_the_models_order():
    scores = Scores(np.arange(2), np.arange(2), np.eye(7)[[1, 2]])
    write_phases(Path(), {"v": scores}, About(Classes(phases=NUMBERED)))
    path = saved("Frame\tPhase\n0\t2\n1\t3\n")
    assert read_phases(path, NUMBERED).phases.tolist() == [1, 2]
    backwards = read_phases(path, NUMBERED[::-1])
    assert backwards.phases.tolist() == backwards.scores.argmax(axis=1).tolist() == [5, 4]


def test_ids_score_against_phases_that_are_named_by_numbers():
    rows = "".join(f"v,{2 * k},{2 * k + 2},{k + 1}\n" for k in range(7))
    saved("video,start,end,phase\n" + rows, "labels/labels.csv")
    command = "score", "p", "--data", "labels", "--format", "table"
    saved("".join(f"{k}\t{k // 2}\n" for k in range(14)), "p/v-phase.txt")
    assert results(*command)["accuracy"] == 1
    saved("".join(f"{k}\t{max(k // 2, 1)}\n" for k in range(14)), "p/v-phase.txt")
    assert "--phases-as" in refused(*command)
    assert results(*command, "--phases-as", "ids")["accuracy"] == 12 / 14


TRUTH = np.repeat([0, 1, 2], 100)
LATE = np.repeat([0, 1, 2], [130, 70, 100])
CHOLEC80 = "score", "p", "--data", "labels", "--format", "cholec80"


def save_phases(folder, phases, step, video="video01"):
    text = "".join(f"{step * k}\t{phase}\n" for k, phase in enumerate(phases))
    saved(text, f"{folder}/{video}-phase.txt")


def test_labels_numbered_by_the_second_are_noticed_and_can_be_declared():
    save_phases("labels", TRUTH, 1)
    save_phases("p", LATE, 1)
    doubtful = spirit(*CHOLEC80, "--relaxed", 10)
    assert "data.format_options.fps=1" in doubtful.stderr and "25 times too wide" in doubtful.stdout
    declared = spirit(*CHOLEC80, "--relaxed", 10, *sets("data.format_options.fps=1"), "--json")
    assert json.loads(declared.stdout)["accuracy"] == 280 / 300 and not declared.stderr


def test_predictions_numbered_by_the_second_meet_labels_numbered_by_the_frame():
    save_phases("labels", TRUTH, 25)
    save_phases("p", LATE, 1)
    scored = spirit(*CHOLEC80, "--relaxed", 10, "--json")
    assert json.loads(scored.stdout)["accuracy"] == 280 / 300
    assert "taken to count samples" in scored.stderr
    save_phases("p", LATE[:200], 1)
    assert "check its numbering" in refused(*CHOLEC80, "--overlap")


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("p/video01.npy", LATE),
        lambda: np.save("p/VIDEO01.npy", LATE[:, None].astype(np.float32)),
        lambda: np.save("p/video01.npy", np.eye(7, dtype=np.float16)[LATE][None]),
        lambda: np.save("p/video01.npy", np.repeat(LATE, 25)),
        lambda: np.savez("p/video01.npz", np.eye(7)[LATE]),
        lambda: np.savez(
            "p/video01.npz", frames=25 * np.arange(300)[::-1], pred=LATE[::-1], gt=TRUTH
        ),
    ],
)
def test_phases_as_arrays(save):
    save_phases("labels", np.repeat(TRUTH, 25), 1)
    Path("p").mkdir()
    save()
    assert results(*CHOLEC80)["accuracy"] == 0.9


def test_triplets_as_arrays_score_as_the_reference_does(real_data):
    expected = json.loads((real_data / "scoring/triplet-expected.json").read_text())
    Path("p").mkdir()
    for id, rows in json.loads(
        (real_data / "scoring/triplet-predictions.json").read_text()
    ).items():
        np.save(f"p/{id}.npy", [rows[frame] for frame in sorted(rows, key=int)])
    command = "score", "p", "--data", real_data / "cholect50-sample", "--format", "cholect50"
    assert results(*command)["ap"] == pytest.approx(expected["ap"], abs=1e-5)
    np.save("p/VID70.npy", np.load("p/VID70.npy")[:-1])
    assert "cannot be placed" in refused(*command, "--overlap")


def test_triplets_as_arrays_score_as_json_does(triplet_run, triplet_data):
    Path("p").mkdir()
    for id, rows in json.loads((triplet_run / "eval/test/predictions.json").read_text()).items():
        np.savez(f"p/{id}.npz", scores=list(rows.values()))
    expected = json.loads((triplet_run / "eval/test/results.json").read_text())["ap"]
    got = results("score", "p", "--data", triplet_data, "--format", "multibypass")["ap"]
    assert got == pytest.approx(expected)


def test_an_array_at_five_a_second_meets_labels_at_one():
    save_phases("labels", TRUTH, 25)
    Path("p").mkdir()
    np.save("p/video01.npy", np.repeat(LATE, 5))
    assert results(*CHOLEC80)["accuracy"] == pytest.approx(np.mean(LATE == TRUTH))


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda: np.save("p/video01.npy", np.array([Marker()])), "never loaded"),
        (lambda: np.savez("p/video01.npz", scores=np.array([Marker()])), "never loaded"),
        (lambda: Path("p/video01.npy").write_bytes(pickle.dumps(Marker())), "never loaded"),
        (lambda: Path("p/video01.npz").write_bytes(b"PK\x03\x04cut"), "is damaged"),
        (lambda: Path("p/video01.npy").touch(), "is damaged"),
        (lambda: np.save("p/video01.npy", np.eye(7)[LATE].T), "transpose it"),
        (lambda: np.save("p/video01.npy", np.where(LATE == 2, np.nan, LATE)), "NaN .* row 200"),
        (lambda: np.save("p/video01.npy", LATE / 4), "has phase '0.25'"),
        (lambda: np.savez("p/video01.npz", a=LATE, b=TRUTH), "call the predictions `scores`"),
        (lambda: np.save("p/video01.npy", LATE[:20]), "another rate"),
    ],
)
def test_faulty_arrays_are_named(save, cause):
    save_phases("labels", TRUTH, 25)
    Path("p").mkdir()
    save()
    assert re.search(f"video01.np[yz]: .*{cause}", refused(*CHOLEC80, "--overlap"))
    assert not Path("unpickled").exists()


def test_the_overlap_is_scored_only_on_request_and_says_what_it_left_out():
    for video in ("video01", "video02", "video03"):
        save_phases("labels", TRUTH, 25, video)
    Path("p").mkdir()
    np.save("p/video01.npy", LATE[:-20])
    np.save("p/video02.npy", np.append(TRUTH, [0, 0, 0]))
    assert "280 rows, but video01 has 300" in refused(*CHOLEC80)
    assert "303 rows" in refused(*CHOLEC80, *sets("data.test=[video02]"))
    got = results(*CHOLEC80, "--overlap")
    assert got["accuracy"] == pytest.approx((250 / 280 + 1) / 2)
    assert got["protocol"]["left_out"] == {
        "labelled_frames": 20,
        "predicted_frames": 3,
        "labelled_by_video": {"video01": 20},
    }
    printed = spirit(*CHOLEC80, "--overlap", "--report", "r.html").stdout
    for text in (printed, Path("r.html").read_text()):
        assert "leaves out 20 labelled frames and 3 predicted frames" in text
    assert "strict, overlap only" in spirit("table", *CHOLEC80[1:], "--overlap").stdout


def test_the_test_list_chooses_the_videos():
    for video in ("video01", "video02", "video03"):
        save_phases("labels", TRUTH, 25, video)
    save_phases("p", LATE, 25)
    saved("not predictions", "p/video02-phase.txt")
    save_phases("p", LATE, 25, "video77")
    got = results(*CHOLEC80, *sets("data.test=[Video01]"))
    assert (got["protocol"]["videos"], got["accuracy"]) == (["video01"], 0.9)
    assert "does not use data.fold" in refused(*CHOLEC80, *sets("data.fold=2"))
    assert "no predictions for video03" in refused(*CHOLEC80, *sets("data.test=[video01,video03]"))
