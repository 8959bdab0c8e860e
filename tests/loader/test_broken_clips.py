"""A loader that meets a clip that it cannot read: it says which, or skips it on request."""

import io
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from footage import write, write_folder
from spirit.loader import ClipLoader, LoaderError, open_frames

SIZE = (32, 48)
PLAIN = ("libx264", {"preset": "veryfast", "x264-params": "keyint=10:scenecut=0:bframes=0"})
NOT_A_VIDEO, CUT_OFF, EMPTY = 0, 3, 4


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "a.mp4"
    return write(path, 20, PLAIN, movflags="faststart").read_bytes()


def sources_of(content, broken=True, size=SIZE):
    spoilt = {NOT_A_VIDEO: b"<html>", CUT_OFF: content[: len(content) * 3 // 4], EMPTY: b""}
    paths = [Path(f"{'broken' if broken else 'whole'}{k}.mp4") for k in range(7)]
    for k, path in enumerate(paths):
        if not path.exists():
            path.write_bytes(spoilt.get(k, content) if broken else content)
    return [open_frames(path, "native", size, lazy=True) for path in paths]


def clips_of(batch):
    pixels = [clip.tobytes() for clip in batch.frames[batch.index]]
    return list(zip(batch.video.tolist(), batch.frame.tolist(), pixels, strict=True))


@pytest.mark.parametrize("options", [{}, {"per_source": 1}, {"per_source": 1, "decode": False}])
def test_the_error_names_the_source_also_in_a_tar_and_as_bytes(whole, options):
    with tarfile.open("shard.tar", "w") as shard:
        for k, content in enumerate([whole, whole, b"no video"]):
            member = tarfile.TarInfo(f"clips/{k}.mp4")
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
    with tarfile.open("shard.tar") as shard:
        members = [open_frames(shard.extractfile(one), size=SIZE, lazy=True) for one in shard]
        named = pickle.loads(pickle.dumps(open_frames(b"?", size=SIZE, lazy=True, name="key7")))
        for last, name in ((members[2], "<clips/2.mp4 in shard.tar>"), (named, "<key7>")):
            with pytest.raises(LoaderError, match=rf"^{name}: .* \(source 2\)$") as caught:
                list(ClipLoader([*members[:2], last], **options))
            assert (caught.value.source, str(caught.value.path)) == (2, name)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_damaged_frame_names_its_source(whole, shuffle):
    with pytest.raises(LoaderError, match=r"broken3\.mp4: frame .* \(source 2\)$"):
        list(ClipLoader(sources_of(whole)[1:4], shuffle=shuffle))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "augment": True, "per_source": 4},
        {"shuffle": True, "ends": [range(0, 20, 2)] * 7},
        {"labels": [{"y": range(20)}] * 7},
    ],
)
def test_skipping_leaves_all_other_clips_in_their_batches(whole, options, threads):
    form = {"clip_len": 2, "batch_size": 3, "threads": threads, **options}
    loader = ClipLoader(sources_of(whole), on_error="skip", **form)
    batches = [clips_of(batch) for batch in loader]
    cut_off = open_frames("broken3.mp4", "native", SIZE)

    def is_readable(video, frame):
        try:
            return video not in (NOT_A_VIDEO, EMPTY) and (video != CUT_OFF or cut_off[frame].size)
        except LoaderError:
            return False

    intact = [clips_of(batch) for batch in ClipLoader(sources_of(whole, False), **form)]
    expected = [[clip for clip in batch if is_readable(*clip[:2])] for batch in intact]
    assert batches == [batch for batch in expected if batch]
    lost = [clip[:2] for batch in intact for clip in batch if not is_readable(*clip[:2])]
    assert [(clip.video, clip.frame) for clip in loader.skipped] == [
        (video, frame if video == CUT_OFF else None) for video, frame in lost
    ]
    assert all(f"broken{clip.video}.mp4" in str(clip.error) for clip in loader.skipped)
    assert {video for video, _ in lost} == {NOT_A_VIDEO, CUT_OFF, EMPTY}


@pytest.mark.parametrize("options", [{"shuffle": True, "per_source": 2}, {}])
def test_resuming_after_any_batch_gives_the_rest(whole, options):
    def make():
        form = {"clip_len": 1, "batch_size": 1 if options else 5, "on_error": "skip"}
        return ClipLoader(sources_of(whole, size=32)[:5], **form, **options)

    loader, batches, states = make(), [], []
    for batch in loader:
        batches.append(clips_of(batch))
        states.append(loader.state_dict())
    assert len(batches) < len(loader)
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        assert [clips_of(batch) for batch in resumed] == batches[done:]


@pytest.mark.parametrize("options", [{"per_source": 2}, {"ends": [[0, 19]] * 3}])
def test_a_job_that_stopped_at_a_broken_clip_goes_on_with_skipping(whole, options):
    def make(on_error):
        sources = sources_of(whole)[1:4]
        return ClipLoader(sources, clip_len=1, batch_size=2, on_error=on_error, **options)

    loader, before = make("raise"), []
    with pytest.raises(LoaderError):
        before.extend(map(clips_of, loader))
    resumed = make("skip")
    resumed.load_state_dict(loader.state_dict())
    assert len(before) == 2
    assert before + list(map(clips_of, resumed)) == list(map(clips_of, make("skip")))


def test_a_position_is_refused_once_a_mended_video_has_added_clips(whole):
    loader = ClipLoader(sources_of(whole), shuffle=True, batch_size=2, on_error="skip")
    next(iter(loader))
    Path(f"broken{EMPTY}.mp4").write_bytes(whole)
    mended = ClipLoader(sources_of(whole), shuffle=True, batch_size=2, on_error="skip")
    with pytest.raises(ValueError, match=r"an epoch had \d+ clips, and now has"):
        mended.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("options", [{"per_source": 1}, {"ends": [[0]] * 4}])
def test_a_lazy_file_that_is_missing_or_no_file_is_skipped_like_a_broken_one(whole, options):
    Path("a.mp4").write_bytes(whole)
    os.mkfifo("pipe.mp4")
    paths = ["gone.mp4", "a.mp4", ["a.mp4", "gone.mp4"], "pipe.mp4"]
    sources = pickle.loads(pickle.dumps([open_frames(path, lazy=True) for path in paths]))
    with pytest.raises(LoaderError, match=r"gone\.mp4: No such file.* \(source 0\)$"):
        list(ClipLoader(sources, threads=1, **options))
    loader = ClipLoader(sources, on_error="skip", **options)
    assert [batch.video.tolist() for batch in loader] == [[1]]
    assert [clip.video for clip in loader.skipped] == [0, 2, 3]
    with pytest.raises(LoaderError, match="No such file"):
        open_frames("gone.mp4")
    Path("gone.mp4").write_bytes(whole)
    with pytest.raises(LoaderError, match="changed since it was opened; call open_frames again"):
        len(sources[0])


def test_shuffled_ranks_still_take_equally_many_steps(whole):
    form = {"batch_size": 1, "shuffle": True, "per_source": 2, "on_error": "skip", "world_size": 2}
    ranks = [ClipLoader(sources_of(whole), 1, rank=rank, **form) for rank in (0, 1)]
    assert [[len(batch.video) for batch in loader] for loader in ranks] == [[1] * 7] * 2
    assert sum(len(loader.skipped) for loader in ranks) >= 4


def test_a_broken_picture_costs_the_clips_that_hold_it(tmp_path):
    (write_folder(tmp_path / "f", range(8)) / "000003.png").write_bytes(b"no picture")
    loader = ClipLoader([open_frames("f", size=SIZE)], 2, batch_size=2, on_error="skip")
    for _ in range(2):
        assert np.concatenate([batch.frame for batch in loader]).tolist() == [0, 1, 2, 5, 6, 7]
        assert [clip.frame for clip in loader.skipped] == [3, 4]


def test_an_epoch_with_nothing_readable_is_an_error_even_so():
    sources = [open_frames(b"no video", lazy=True) for _ in range(3)]
    for options in ({}, {"per_source": 1}, {"per_source": 1, "shuffle": True, "world_size": 2}):
        with pytest.raises(LoaderError, match="not a readable video"):
            list(ClipLoader(sources, on_error="skip", **options))
    with pytest.raises(ValueError, match="on_error"):
        ClipLoader(sources, on_error="ignore")
