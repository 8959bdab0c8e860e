"""Whose labels count, when a video has several raters or a rater has several files."""

import os
from pathlib import Path

from command import refused, sets, spirit
from footage import write
from labelled import printed, write_files

RELEASED = "video,start,end,phase,source,score,reviewer,comment\n"
SHEET = "video,start,end,phase\na,0,10,cut\na,10,20,sew\n"


def released(name, change):
    return RELEASED + f"a,0,{change},cut,corrected,,{name},\na,{change},20,sew,corrected,,{name},\n"


def saved(name, change, edited=1, saved=None, page="label", draft=None, span=(0, 20)):
    """Write a page's file, which was edited and saved on these days of a month."""
    days = (f"2025-03-{day:02}T10:00:00.000Z" for day in (saved or edited, edited))
    stamp = ",".join([name, *days, page, draft or f"d{name}{page}"])
    rows = [(span[0], change, "cut"), (change, span[1], "sew")]
    lines = [
        f"a,{start},{end},{phase},corrected,{stamp}\n" for start, end, phase in rows if start < end
    ]
    return "video,start,end,phase,source,reviewer,saved,edited,page,draft\n" + "".join(lines)


def change(*options):
    cut, sew = (row.split(",") for row in printed(".", *options))
    assert (cut[2], cut[3], sew[3]) == ("0", sew[2], "20")
    return int(cut[3])


def choosing(name):
    return sets(f"data.format_options.annotator={name}")


def test_a_raters_later_edit_counts_even_if_the_earlier_work_is_saved_again():
    write_files(
        {"z.csv": saved("Anna", 10), "y.csv": saved("anna", 8, 2, page="review", span=(8, 10))}
    )
    assert change() == 8
    write_files({"x.csv": saved("Anna", 10, edited=1, saved=3)})
    assert change() == 8
    write_files({"w.csv": saved("Anna", 12, edited=4)})
    assert change() == 12


def test_files_without_a_name_never_replace_each_other_unless_they_are_one_draft():
    write_files({"1.csv": saved("", 10, draft="d1"), "2.csv": saved("", 12, 2, draft="d2")})
    assert "several annotators" in refused("data", "labels", ".")
    write_files({"2.csv": saved("Anna", 12, 2, draft="d1")})
    assert change() == 12


def test_released_files_are_ordered_by_what_they_show_or_by_their_dates():
    write_files({"b.csv": released("Anna", 10), "a.csv": released("Anna", 12)})
    for name in ("a.csv", "b.csv"):
        os.utime(name, (1e9, 1e9))
    assert "`touch" in refused("data", "labels", ".")
    os.utime("a.csv", (2e9, 2e9))
    assert change() == 12 and "a.csv has the later date" in spirit("data", "labels", ".").stderr
    Path("b.csv").rename("a (1).csv")
    assert change() == 10
    Path("a (1).csv").unlink()
    corrected = "a,0,8,cut,label,,,\na,8,12,sew,corrected,,Anna,\na,12,20,sew,label,,,"
    write_files({"c.csv": RELEASED + corrected})
    assert change() == 8


def test_the_typed_name_is_the_annotator():
    write_files({"1.csv": released("first", 10), "2.csv": released("second", 14)})
    assert "annotator=second" in refused("data", "labels", ".")
    assert (change(*choosing("first")), change(*choosing("Second"))) == (10, 14)


def test_labels_from_nothing_are_a_second_opinion_and_a_review_is_a_revision():
    write_files({"sheet.csv": SHEET, "ben.csv": saved("Ben", 14, page="review")})
    assert change() == 14
    write_files({"ben.csv": saved("Ben", 14)})
    assert "spirit agreement" in refused("data", "labels", ".")
    assert (change(*choosing("sheet")), change(*choosing("Ben"))) == (10, 14)


def test_a_settlement_counts_where_it_decides_and_leaves_each_raters_labels():
    write_files({"1.csv": SHEET, "2.csv": SHEET.replace("10", "14"), "anna.csv": saved("Anna", 11)})
    write_files({"s.csv": saved("Carla", 12, 2, page="settle", span=(10, 13))})
    assert "spirit agreement" in refused("data", "labels", ".")
    write_files({"s.csv": saved("Carla", 12, 2, page="settle", span=(10, 14))})
    assert (change(), change(*choosing("Anna"))) == (12, 11)
    write_files({"anna.csv": saved("Anna", 13, 3)})
    assert change() == 12 and "was edited after" in spirit("data", "labels", ".").stderr


def test_a_dropped_video_is_neither_listed_nor_checked():
    write_files({"labels.csv": SHEET + "b,0,10,cut\nb,5,20,sew\n"})
    assert len(printed(".", *sets("data.drop=[b]"))) == 2
    write("a.mp4", 20, fps=1)
    spirit("data", "check", ".", "--format", "table", *sets("data.drop=[b]"))
    assert "does not use data.split" in refused("data", "labels", ".", *sets("data.split=random"))


def test_a_saved_file_is_refused_beside_a_recording_of_another_length():
    header, *rows = saved("Anna", 10).splitlines()
    write_files({"1.csv": "\n".join([f"{header},footage", *(f"{row},20" for row in rows)])})
    write("a.mp4", 20, fps=1)
    assert printed() == ["a,phase,0,10,cut", "a,phase,10,20,sew"]
    write("a.mp4", 30, fps=1)
    assert "that lasts 20 s, but the one here lasts 30 s" in refused("data", "labels", ".")
