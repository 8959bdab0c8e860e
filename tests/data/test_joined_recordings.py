"""Which files of a folder are one recording, for commands and for datasets alike."""

import shutil
from pathlib import Path

import pytest
from footage import picture, write, write_folder
from PIL import Image
from spirit.config.settings import for_dataset
from spirit.data.recordings import open_dataset
from spirit.data.sources.arguments import find_inputs, one_recording
from spirit.data.sources.joined import parts_of
from spirit.errors import InputError

OP = Path("data/op")


def by_command():
    (source,) = find_inputs([OP], join=True).values()
    return source


def by_dataset():
    Path("data/phases.csv").write_text("video,start,end,phase\nop,0,1,a\n")
    (video,) = open_dataset(for_dataset(Path("data"), "table", []).data).require_videos(["op"])
    return video.file


def by_python():
    return one_recording(OP, join=True)


every_way = pytest.mark.parametrize("find", [by_command, by_dataset, by_python])


def videos(names):
    OP.mkdir(parents=True)
    for k, name in enumerate(names):
        write(OP / name, frames=[picture(k, 48, 32)] * 2, fps=1)


@every_way
@pytest.mark.parametrize(
    "names",
    [
        "part1.mp4|Part2.MP4|part3.mkv",
        "op.mp4|op (2).mp4",
        "CH1_0009.mp4|CH1_0010.mp4",
        "20240301_235500.mp4|20240302_001000.mp4",
        "001_2024-03-01 10.15.00.mp4|002_2024-03-01 10.45.07.mp4",
        "case7a.mp4|case7b.mp4",
    ],
)
def test_parts_are_joined_without_snapshots_or_our_own_videos(find, names):
    videos([*names.split("|"), "op-overlay.mp4", "review-copy-0123456789abcdef.mp4"])
    for k in range(9):
        Image.fromarray(picture(k)).save(OP / f"snapshot{k}.jpg")
    assert [part.name for part in parts_of(find())] == names.split("|")


@every_way
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("part1.mp4|part3.mp4", "missing between part1.mp4 and part3.mp4"),
        ("part3.mp4|part4.mp4", "missing before part3.mp4"),
        ("op_a.mp4|op_c.mp4", "missing between"),
        ("001_101500.mp4|003_111500.mp4", "missing between"),
        ("part1.mp4|part1 - Copy.mp4|part2.mp4", "not named as the parts"),
        ("part1.mp4|part2.mp4|part2.mkv", "are the same part"),
        ("part1.mp4|part01.mp4|part2.mp4", "does not go on"),
        ("part1.mp4|part2.mp4|summary.mp4", "not named as the parts"),
        ("ch1_001.mp4|ch1_002.mp4|ch2_001.mp4", "not named as the parts"),
        ("CH1_0001.mp4|CH2_0001.mp4", "not named as the parts"),
        ("room1_part1.mp4|room2_part1.mp4", "not named as the parts"),
        ("case1.mp4|case2.mp4", "not named as the parts"),
        ("2024-03-01_0800.mp4|2024-06-17_1400.mp4", "starts long after"),
        ("20240301_080000.mp4|20240301_140000.mp4", "starts long after"),
    ],
)
def test_what_may_not_be_one_whole_recording_is_refused(find, names, cause):
    videos(names.split("|"))
    with pytest.raises(InputError, match=f"{cause}.*videos.csv"):
        find()


def test_a_copy_that_is_named_as_the_next_part_is_refused_unless_it_is_listed():
    videos(["op.mp4"])
    shutil.copy(OP / "op.mp4", OP / "op (1).mp4")
    with pytest.raises(InputError, match="is a copy of"):
        by_command()
    (OP / "Videos.CSV").write_text("video,files,start,end\nop,op.mp4,9:00,9:40\nop,op (1).mp4,,\n")
    assert len(by_command()) == 2


def test_parts_that_are_named_one_by_one_are_joined_unless_one_is_still_being_copied():
    videos(["part1.mp4", "part2.mp4"])
    assert find_inputs(sorted(OP.iterdir()), join=True) == {"op": by_command()}
    (OP / "part3.mp4.part").touch()
    with pytest.raises(InputError, match="has not been copied in full"):
        by_command()


def test_extracted_frames_beside_their_video_are_still_a_recording():
    write_folder(OP, range(60))
    write(OP / "preview.mp4", 25)
    assert by_command() == OP
