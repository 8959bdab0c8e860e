"""A saved position or a pickle goes on with the frames that it was made for, or is refused."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from footage import indices, write
from spirit.loader import ClipLoader, LoaderError, open_frames

SIZE = (32, 48)


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contents")
    return [write(folder / f"{k}.mp4", 6, first=10 * k).read_bytes() for k in range(3)]


def saved(contents, pattern):
    paths = [Path(pattern.format(k)) for k in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return paths


def opened(videos):
    return [open_frames(video, "native", SIZE, lazy=True) for video in videos]


def loader_of(sources):
    return ClipLoader(sources, 2, batch_size=2, shuffle=True, per_source=4)


def state_and_rest(sources):
    loader = loader_of(sources)
    batches = iter(loader)
    next(batches)
    return loader.state_dict(), [batch.frames.tobytes() for batch in batches]


def resumed(sources, state):
    loader = loader_of(sources)
    loader.load_state_dict(state)
    return [batch.frames.tobytes() for batch in loader]


@pytest.mark.parametrize("kind", ["files", "one name", "bytes", "packed bytes", "selections"])
def test_a_position_is_refused_by_other_sources_and_by_another_order(contents, kind):
    if kind == "files":
        a, b, c = opened(saved(contents, "{}.mp4"))
    elif kind == "one name":
        a, b, c = opened(saved(contents, "case{}/video.mp4"))
    elif kind == "bytes":
        a, b, c = opened(contents)
    elif kind == "packed bytes":
        a, b, c = (source.pack() for source in opened(contents))
    else:
        (whole,) = opened(contents[:1])
        a, b, c = (whole.select([k, k + 1]) for k in range(3))
    state, rest = state_and_rest([a, b])
    assert resumed([a, b], state) == rest
    for others in ([b, a], [a, c], [a, a]):
        with pytest.raises(ValueError, match="other sources"):
            resumed(others, state)


@pytest.mark.parametrize("name", ["{}.mp4", "case{}/video.mp4"])
def test_a_position_outlasts_moving_and_packing_and_needs_no_hash_of_the_sources(contents, name):
    state, rest = state_and_rest(opened(saved(contents, f"here/{name}")))
    shutil.rmtree("here")
    moved = opened(saved(contents, f"far/away/{name}"))
    assert resumed(moved, state) == rest
    assert resumed([source.pack() for source in moved], state) == rest
    del state["sources"]
    assert resumed(moved, state) == rest


@pytest.mark.parametrize("store", [None, "a.frames"])
def test_a_pickled_store_gives_its_frames_or_an_error(contents, store):
    def packed(content):
        Path("a.mp4").write_bytes(content)
        return open_frames("a.mp4", "native", SIZE).pack(store)

    first = packed(contents[0])
    pickles = [pickle.dumps(first), pickle.dumps(first.select([0, 1]))]
    packed(contents[1])
    for blob in (*pickles, pickle.dumps(first)):
        with pytest.raises(LoaderError, match="changed since it was pickled; call open_frames"):
            pickle.loads(blob)
    packed(contents[0])
    assert [indices(pickle.loads(blob)) for blob in pickles] == [list(range(6)), [0, 1]]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_pickled_video_is_refused_once_it_is_replaced_or_gone(contents, lazy):
    Path("a.mp4").write_bytes(contents[0])
    os.utime("a.mp4", (0, 0))
    blob = pickle.dumps(open_frames("a.mp4", "native", SIZE, lazy=lazy))
    Path("a.mp4").write_bytes(contents[1])
    with pytest.raises(LoaderError, match="changed since it was pickled"):
        pickle.loads(blob)
    Path("a.mp4").unlink()
    with pytest.raises(LoaderError, match=r"moved or deleted|No such file"):
        pickle.loads(blob)
