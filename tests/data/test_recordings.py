"""Recordings as theatres deliver them: in several files, with borders, interlaced."""

from pathlib import Path

import av
import numpy as np
import pytest
from command import spirit
from footage import indices, picture, write, write_folder
from PIL import Image
from spirit.config.settings import for_dataset
from spirit.data.recordings import open_dataset, open_recordings
from spirit.errors import InputError
from spirit.storage.cache.notes import fingerprint

PARTS = ("op_1.mp4", "op_2.mkv", "op_10.mp4")
IN_A_ROW = ("op_8.mp4", "op_9.mkv", "op_10.mp4")


def dataset(listing=None, folder="videos", labels="video,start,end,phase\nop,0,3,a\nop,3,6,b"):
    """Write six seconds in three files, whose frames count on from 0."""
    Path("data", folder).mkdir(parents=True, exist_ok=True)
    for k, name in enumerate(PARTS if listing else IN_A_ROW):
        frames = [picture(10 * k + n) for n in range(10)]
        write(Path("data", folder, name), frames=frames, fps=5)
    Path("data/phases.csv").write_text(labels)
    if listing:
        Path("data/videos.csv").write_text(listing, "utf-8-sig")


def opened(*settings, training=False):
    config = for_dataset(Path("data"), "table", ["data.size=[48,96]", *settings])
    found = open_dataset(config.data)
    return open_recordings(found, found.ids, config, training=training)


@pytest.mark.parametrize(
    ("listing", "folder"),
    [
        (None, "videos/op"),
        ("video,files,centre\nop,op_1.mp4;op_2.mkv;op_10.mp4,Bern", "videos"),
        ('Video;Files;Centre\r\nOP;"op_1, op_2, op_10";Bern\r\n', "."),
        ("video,file,centre\nop,videos\\op_1.mp4,Bern\n,OP_2.MKV,\nop,op_10.mp4,", "videos"),
        ("file,recording,centre\nop_1.mp4,op,Bern\nop_2.mkv,op,Bern\nop_10.mp4,op,", "videos"),
        ("video,recording,centre\nop_1.mp4,op,Bern\nop_2.mkv,op,\nop_10.mp4,op,", "videos"),
    ],
)
def test_several_files_are_one_labelled_recording(listing, folder):
    dataset(listing, folder)
    (recording,) = opened(training=True)
    assert recording.frames.kind == "store"
    assert indices(recording.frames) == [0, 5, 10, 15, 20, 25]
    assert recording.video.ids("phase").tolist() == [0, 0, 0, 1, 1, 1]
    assert recording.video.facts == ({"centre": "Bern"} if listing else {})
    text = spirit("data", "check", "data", "--format", "table").stdout
    assert "no labels" not in text and "not read" not in text
    assert (", ".join(IN_A_ROW) in text) == (listing is None)


def test_labels_that_count_frames_run_through_all_files():
    dataset(folder="op", labels="video,start_frame,end_frame,phase\nop,0,19,a\nop,20,29,b")
    assert opened()[0].video.ids("phase").tolist() == [0, 0, 0, 0, 1, 1]


def test_a_change_of_any_file_or_of_their_order_is_packed_anew():
    dataset("video,files\nop,op_1|op_2|op_10")
    assert indices(opened(training=True)[0].frames) == [0, 5, 10, 15, 20, 25]
    Path("data/videos.csv").write_text("video,files\nop,op_2|op_1|op_10")
    assert indices(opened(training=True)[0].frames) == [10, 15, 0, 5, 20, 25]
    write(Path("data/videos/op_10.mp4"), frames=[picture(90)] * 10, fps=5)
    assert indices(opened(training=True)[0].frames) == [10, 15, 0, 5, 90, 90]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("op_1|op_3", "row 2 lists 'op_3', but there is no such video"),
        ("op_1|op_2|op_1", "op_1.mp4, which is already in op"),
        ("op_1,op_2", "more cells than the header"),
    ],
)
def test_a_faulty_list_of_files_is_refused_by_its_row(files, message):
    dataset(f"video,files\nop,{files}")
    with pytest.raises(InputError, match=message):
        opened()


def test_a_column_that_only_notes_a_videos_origin_joins_nothing():
    dataset("video,path\nop_1,D:\\export\\0001.mpg", labels="video,start,end,phase\nop_1,0,2,a")
    assert indices(opened()[0].frames) == [0, 5]


def bordered(k):
    return np.pad(picture(k) | 32, ((16, 16), (96, 96), (0, 0)))


def one_video(name, frames):
    Path("data").mkdir()
    Path("data/phases.csv").write_text("video,start,end,phase\nop,0,2,a")
    return write(Path("data", name), frames=frames, fps=5)


def test_a_crop_gets_a_store_of_its_own_and_ends_the_notice_of_borders():
    one_video("op.mp4", [bordered(k) for k in range(10)])
    assert indices(opened(training=True)[0].frames) != [0, 5]
    for crop in ("auto", "[16,96,128,192]"):
        assert indices(opened(f"data.crop={crop}", training=True)[0].frames) == [0, 5]
    check = ("data", "check", "data", "--format", "table")
    assert "picture fills 40% of the frame" in spirit(*check).stdout
    assert "borders" not in spirit(*check, "--set", "data.crop=auto").stdout
    with pytest.raises(InputError, match=r"data\.crop.*top, left, height, width"):
        opened("data.crop=[0,0,5]")


def test_check_notices_what_recorders_do():
    plain = one_video("op.mkv", [picture(k) for k in range(10)])
    check = ("data", "check", "data", "--format", "table")
    assert "Warnings: 0" in spirit(*check).stdout
    with av.open(plain, "w") as out:
        audio = out.add_stream("aac", rate=8000, layout="mono")
        options = {"x264-params": "tff=1:transfer=arib-std-b67", "flags": "+ildct"}
        tracks = [out.add_stream("libx264", 5, options, height=128, width=192) for _ in range(2)]
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 32000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        out.mux([*audio.encode(silence), *audio.encode()])
        for track in tracks:
            for k in range(10):
                frame = av.VideoFrame.from_ndarray(picture(k), "rgb24")
                frame.pts = 10 + k
                out.mux(track.encode(frame))
            out.mux(track.encode())
    text = spirit(*check).stdout
    for notice in ("is interlaced", "is HDR", "has 2 video tracks", " s after its audio"):
        assert notice in text


def test_training_packs_a_folder_if_there_is_room_and_notices_an_edit():
    one_video("op.mp4", [picture(0)]).unlink()
    folder = write_folder(Path("data/op"), range(2), "bmp")
    for file in list(folder.iterdir()):
        file.rename(folder / f"frame_{int(file.stem)}_endo.bmp")
    before = fingerprint(folder)
    assert opened("cache.budget_gb=0", training=True)[0].frames.kind == "folder"
    (recording,) = opened(training=True)
    assert (recording.frames.kind, indices(recording.frames)) == ("store", [0, 1])
    Image.fromarray(picture(9, 48, 32)).save(folder / "frame_1_endo.bmp")
    assert fingerprint(folder) != before
    assert indices(opened(training=True)[0].frames) == [0, 9]
