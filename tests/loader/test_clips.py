import numpy as np
import pytest
from footage import index_of, write, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from spirit.data.labels.classes import published
from spirit.loader import Augment, ClipLoader, Labels, LoaderError, Ontology, open_frames
from torchvision.transforms import InterpolationMode, RandAugment
from torchvision.transforms.autoaugment import _apply_op

SIZE = (32, 48)
ONTOLOGY = Ontology(["a", "b"], ["x", "y"], ["p", "q"], ["b,x,q", "a,y,p", "a,y,q"])


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return open_frames(write_folder(tmp_path_factory.mktemp("frames"), range(40)), size=SIZE)


def clips(loader):
    return [
        (video, frame, batch.frames[index].tobytes())
        for batch in loader
        for video, frame, index in zip(batch.video, batch.frame, batch.index, strict=True)
    ]


@given(st.sets(st.integers(0, 39), min_size=1), st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_each_slot_takes_the_first_frame_at_or_after_the_one_it_wants(
    frames, kept, length, stride, shuffle
):
    numbers, seen = sorted(kept), []
    sources = [frames.select(numbers), frames.select([39])]
    for batch in ClipLoader(sources, length, stride, batch_size=5, shuffle=shuffle):
        assert len(batch.frames) == len(np.unique(batch.origin, axis=0))
        for video, end, index in zip(batch.video, batch.frame, batch.index, strict=True):
            existing = sources[video].numbers
            wanted = [min(n for n in existing if n >= end - k * stride) for k in range(length)][
                ::-1
            ]
            assert [index_of(frame) for frame in batch.frames[index]] == wanted
            seen.append((video, end))
    assert sorted(seen) == [(0, number) for number in numbers] + [(1, 39)]


def test_the_phase_papers_clip_spans_the_second_before_its_end(tmp_path):
    video = open_frames(write(tmp_path / "a.mp4", 60), fps=8, size=SIZE)
    batch = next(iter(ClipLoader([video], 8, ends=[[16]])))
    assert [index_of(f) for f in batch.frames[batch.index[0]]] == [28, 31, 34, 37, 40, 43, 46, 50]


def test_labels_have_six_levels_and_other_targets_pass_by_row(frames):
    boxes = np.arange(12, dtype=np.float32).reshape(3, 4)
    labels = Labels([9, 2, 5], triplets=[[0, 2], [], [1]], ontology=ONTOLOGY, boxes=boxes)
    (batch,) = ClipLoader([frames], labels=[labels])
    assert batch.frame.tolist() == [2, 5, 9]
    assert {level: rows.tolist() for level, rows in batch.labels.items()} == {
        "i": [[0, 0], [1, 0], [1, 1]],
        "v": [[0, 0], [0, 1], [1, 1]],
        "t": [[0, 0], [1, 0], [0, 1]],
        "iv": [[0, 0], [1, 0], [1, 1]],
        "it": [[0, 0, 0], [1, 0, 0], [0, 1, 1]],
        "ivt": [[0, 0, 0], [0, 1, 0], [1, 0, 1]],
        "boxes": boxes[[1, 2, 0]].tolist(),
    }
    assert batch.labels["ivt"].dtype == np.uint8


@pytest.mark.parametrize(
    ("name", "counts"),
    [("multibypass", [12, 13, 15, 39, 54, 85]), ("cholect50", [6, 10, 15, 26, 59, 100])],
)
def test_published_ontologies_have_the_papers_sizes(name, counts):
    ontology = published(name).ontology
    assert [len(ontology.names(level)) for level in ("i", "v", "t", "iv", "it", "ivt")] == counts


def test_a_missing_labelled_frame_and_an_unknown_triplet_are_named(frames):
    with pytest.raises(LoaderError, match="frame 77 is labelled but is missing"):
        ClipLoader([frames], labels=[{"numbers": [1, 77], "phase": [0, 1]}])
    with pytest.raises(LoaderError, match=r"frame 4 .*id 3"):
        ClipLoader([frames], labels=[Labels([4], triplets=[[3]], ontology=ONTOLOGY)])


def test_order_and_augmentation_depend_on_seed_and_epoch_alone(frames):
    def epoch(seed, number, threads=2):
        loader = ClipLoader([frames], 3, shuffle=True, augment=True, seed=seed, threads=threads)
        loader.set_epoch(number)
        return clips(loader)

    assert epoch(0, 1, threads=1) == epoch(0, 1, threads=5)
    assert epoch(0, 0) != epoch(0, 1) != epoch(1, 0)


def test_a_saved_position_continues_the_epoch(frames):
    first, second = (ClipLoader([frames], 3, 1, 8, True, True) for _ in range(2))
    running = iter(first)
    next(running), next(running)
    second.load_state_dict(first.state_dict())
    assert clips(second) == clips(running)
    assert clips(second) == clips(first)


@pytest.mark.parametrize("world", [2, 3, 7])
def test_ranks_share_one_order_and_evaluate_each_clip_once(frames, world):
    def ranks(**options):
        return [
            ClipLoader([frames], 2, 1, 2, rank=r, world_size=world, **options) for r in range(world)
        ]

    whole = ClipLoader([frames], 2, 1, 2 * world, shuffle=True, augment=True)
    steps = zip(*ranks(shuffle=True, augment=True), strict=True)
    assert [clip for step in steps for clip in clips(step)] == clips(whole)
    assert [clip[1] for loader in ranks() for clip in clips(loader)] == list(range(40))


def test_four_runs_of_four_clips_hold_44_frames(frames):
    loader = ClipLoader(
        [frames] * 9, shuffle=True, augment=True, run_len=4, ends=[range(8, 40)] * 9
    )
    assert len(next(iter(loader)).frames) == 44


@pytest.mark.parametrize("name", RandAugment()._augmentation_space(31, (1, 1)))
def test_operations_equal_torchvisions_and_are_the_same_over_a_clip(tmp_path, name):
    noise = np.random.default_rng(0).integers(20, 220, (12, 16, 3), np.uint8)
    image = Image.fromarray(noise).resize((96, 64), Image.BICUBIC)
    for number in range(12):
        image.save(tmp_path / f"{number}.png")
    magnitudes, signed = RandAugment()._augmentation_space(31, (64, 96))[name]
    size = float(magnitudes[9]) if magnitudes.ndim else 0.0
    expected = [
        np.asarray(_apply_op(image, name, sign * size, InterpolationMode.NEAREST, None), int)
        for sign in ((1, -1) if signed else (1,))
    ]
    policy = Augment(count=1, operations=[name])
    (batch,) = ClipLoader([open_frames(tmp_path, size=None)], 3, augment=policy)
    signs = set()
    for clip in batch.frames[batch.index]:
        assert (clip == clip[0]).all()
        # A pixel on the border between two may be taken from either.
        wrong = [(np.abs(clip[0] - image) > 1).mean() for image in expected]
        assert min(wrong) < 0.005
        signs.add(np.argmin(wrong))
    assert len(signs) == len(expected)


def test_flips_mirror_about_half_of_the_clips(frames):
    (batch,) = ClipLoader([frames], 1, batch_size=40, augment=Augment(count=0, flip=0.5))
    plain, seen = frames.read(range(40)), batch.frames[batch.index[:, 0]]
    flipped = (seen == plain[:, :, ::-1]).all(axis=(1, 2, 3))
    assert (seen[~flipped] == plain[~flipped]).all()
    assert 10 < flipped.sum() < 30
