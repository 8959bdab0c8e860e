"""Anchors, clips per source and weights."""

import itertools
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from footage import index_of, write, write_folder
from hypothesis import given
from hypothesis import strategies as st
from spirit.loader import Augment, ClipLoader, Labels, Ontology, open_frames

SIZE = (32, 48)
LENGTHS = (30, 5, 12)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    store = open_frames(write(folder / "b.mp4", 12), "native", SIZE).pack(folder / "store")
    return write(folder / "a.mp4", 30), write_folder(folder / "f", range(5)), store.path


@pytest.fixture(scope="module")
def sources(paths):
    return [open_frames(path, "native", SIZE) for path in paths]


def clips(batches):
    return [
        (video, frame, batch.frames[index].tobytes(), transform.tobytes())
        for batch in batches
        for video, frame, index, transform in zip(
            batch.video, batch.frame, batch.index, batch.transform, strict=True
        )
    ]


def anchors(sources, epochs=1, **options):
    """Return the (source, anchor) of every clip of some epochs."""
    loader = ClipLoader(sources, **{"clip_len": 1, "decode": False, **options})
    batches = [batch for _ in range(epochs) for batch in loader]
    return [pair for b in batches for pair in zip(b.video.tolist(), b.frame.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("anchor", "expected"),
    [
        ("end", [[0, 0, 0, 1], [4, 6, 8, 10], [22, 24, 26, 28]]),
        ("centre", [[0, 0, 1, 3], [6, 8, 10, 12], [24, 26, 28, 29]]),
        ("start", [[1, 3, 5, 7], [10, 12, 14, 16], [28, 29, 29, 29]]),
    ],
)
def test_the_anchor_lies_where_it_is_asked_and_gives_the_label(sources, anchor, expected):
    labels = [Labels([28, 1, 10], y=[3, 1, 2])]
    (batch,) = ClipLoader(sources[:1], 4, 2, anchor=anchor, labels=labels)
    assert [[index_of(f) for f in clip] for clip in batch.frames[batch.index]] == expected
    assert (batch.frame.tolist(), batch.labels["y"].tolist()) == ([1, 10, 28], [1, 2, 3])


@st.composite
def kinds(draw):
    shuffle = draw(st.booleans())
    by_clip = [np.arange(length) % 3 for length in LENGTHS]
    return {
        "clip_len": draw(st.integers(1, 4)),
        "stride": draw(st.integers(1, 3)),
        "shuffle": shuffle,
        "anchor": draw(st.sampled_from(["end", "centre", "start"])),
        "per_source": draw(st.sampled_from([None, 2, 7])),
        "weights": draw(st.sampled_from([None, [1, 4, 0.5], by_clip])) if shuffle else None,
        "augment": draw(st.sampled_from([False, Augment(1, flip=0.5, resized_crop=(0.3, 1))])),
        "run_len": draw(st.integers(1, 2)),
        "seed": draw(st.integers(0, 9)),
    }


@given(kinds(), st.integers(0, 2), st.integers(0, 3))
def test_every_kind_resumes_exactly_on_other_threads(paths, sources, kind, steps, epoch):
    first = ClipLoader(sources, batch_size=3, threads=1, **kind)
    first.set_epoch(epoch)
    running = iter(first)
    for _ in range(steps):
        next(running)
    lazy = [open_frames(path, "native", SIZE, lazy=True) for path in paths]
    second = pickle.loads(pickle.dumps(ClipLoader(lazy, batch_size=3, threads=5, **kind)))
    second.load_state_dict(first.state_dict())
    assert clips(second) == clips(running)
    assert second.state_dict() == first.state_dict() == {"epoch": epoch + 1, "step": 0}


@given(kinds(), st.integers(2, 3))
def test_ranks_share_every_kind_of_epoch(sources, kind, world):
    whole = clips(ClipLoader(sources, batch_size=2 * world, **kind))
    ranks = [
        list(ClipLoader(sources, batch_size=2, rank=rank, world_size=world, **kind))
        for rank in range(world)
    ]
    in_turn = zip(*ranks, strict=True) if kind["shuffle"] else ranks
    assert [clip for batches in in_turn for clip in clips(batches)] == whole


@pytest.mark.parametrize(("anchor", "first"), [("end", 9), ("centre", 6), ("start", 0)])
@pytest.mark.parametrize("each", [1, 4])
def test_random_clips_lie_inside_their_source_and_are_equally_likely(sources, anchor, first, each):
    options = {"clip_len": 4, "stride": 3, "anchor": anchor, "per_source": each, "shuffle": True}
    one = anchors(sources, **options)
    assert Counter(source for source, _ in one) == dict.fromkeys(range(3), each)
    assert len({frame for source, frame in one if source == 0}) == each
    seen = Counter(frame for _, frame in anchors(sources[:1] * 2100, **options))
    assert sorted(seen) == list(range(first, first + 21))
    assert all(abs(count - 100 * each) < 40 * each**0.5 for count in seen.values())
    two = anchors(sources[:1] * 9, 2, **options)
    assert sorted(two[: 9 * each]) != sorted(two[9 * each :])


def test_a_source_that_is_too_short_shows_all_that_it_has(sources):
    for anchor in ("end", "centre", "start"):
        (batch,) = ClipLoader(sources[1:2], 8, shuffle=True, per_source=1, anchor=anchor)
        assert {index_of(frame) for frame in batch.frames} == set(range(5))


def test_unshuffled_clips_are_spread_evenly_in_every_epoch(sources):
    def spread(each):
        return [f for _, f in anchors(sources[:1], 2, clip_len=6, anchor="start", per_source=each)]

    assert spread(5) == np.linspace(0, 24, 5).tolist() * 2
    assert spread(1) == [12, 12]


def test_weights_decide_how_often_clips_are_drawn(sources):
    ends = [[20, 3, 7], [1], [2, 4]]
    seen = Counter(anchors(sources, 200, shuffle=True, ends=ends, weights=[[6, 0, 1], 3, 1]))
    expected = {(0, 20): 600, (0, 7): 100, (1, 1): 300, (2, 2): 100, (2, 4): 100}
    assert seen == pytest.approx(expected, abs=25)
    by_source = anchors(sources, 100, shuffle=True, per_source=2, weights=np.array([2, 0, 1]))
    assert Counter(source for source, _ in by_source) == {0: 400, 2: 200}
    labels = [Labels([9, 2, 5], y=0)]
    for each in (None, 3):
        options = {"labels": labels, "weights": [[1, 0, 0]], "per_source": each}
        assert anchors(sources[:1], shuffle=True, **options) == [(0, 9)] * 3


def test_one_label_stands_for_a_whole_source(sources):
    ontology = Ontology(["a"], ["x", "y"], ["p"], ["a,x,p", "a,y,p"])
    labels = [Labels(kind=k, tools=[k, 1], triplets=[k % 2], ontology=ontology) for k in range(3)]
    (batch,) = ClipLoader(sources, batch_size=50, shuffle=True, labels=labels, decode=False)
    assert len(batch.video) == sum(LENGTHS)
    assert batch.labels["kind"].tolist() == batch.video.tolist()
    assert batch.labels["tools"].tolist() == [[k, 1] for k in batch.video]
    assert batch.labels["ivt"].argmax(1).tolist() == (batch.video % 2).tolist()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"anchor": "middle"}, "anchor must be"),
        ({"per_source": 0}, "per_source must be"),
        ({"weights": [1, 1]}, "one entry for each"),
        ({"weights": [1, -1, 1]}, "none negative"),
        ({"weights": [1, np.nan, 1]}, "finite"),
        ({"weights": [0, 0, 0]}, "all weights are zero"),
        ({"weights": [[1, 2], 1, 1]}, "30 clips, but 2 weights"),
        ({"weights": [1, 1, 1], "shuffle": False}, "needs shuffle"),
        ({"augment": Augment(resized_crop=(30, 100))}, "share of the area"),
        ({"labels": [0, 1, 2]}, "needs names"),
    ],
)
def test_slips_are_refused(sources, slip, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ClipLoader(sources, **{"shuffle": True, **slip})


def twenty_frames(**options):
    frames = open_frames(write_folder(Path("twenty"), range(20)), size=(16, 16))
    return ClipLoader([frames], 4, **{"batch_size": 2, "shuffle": True, "per_source": 6, **options})


def anchored(batches):
    return [number for batch in batches for number in batch.frame.tolist()]


def test_taking_exactly_an_epochs_batches_moves_on_to_the_next():
    counted, whole = twenty_frames(), twenty_frames()
    for _ in range(3):
        assert anchored(itertools.islice(counted, 3)) == anchored(whole)


def test_a_position_outlasts_setting_its_epoch_and_fits_no_other_order():
    first, second = twenty_frames(), twenty_frames()
    next(batches := iter(first))
    second.load_state_dict(state := first.state_dict())
    second.set_epoch(0)
    assert anchored(second) == anchored(batches)
    for other in ({"batch_size": 3}, {"seed": 1}, {"world_size": 2}, {"weights": [range(20)]}):
        with pytest.raises(ValueError, match="another order"):
            twenty_frames(**other).load_state_dict(state)


def test_sparse_labels_near_the_start_are_among_a_sources_clips():
    labels = [{"numbers": [0, 1, 15], "kind": [0, 1, 2]}]
    assert anchored(twenty_frames(shuffle=False, per_source=3, labels=labels)) == [0, 1, 15]
