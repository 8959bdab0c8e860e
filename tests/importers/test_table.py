import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spirit.data.readers import read_labels
from spirit.errors import InputError

HEADER = ["video", "start", "end", "instrument", "verb", "target"]
ROWS = [
    ("Opé 1", 0.5, 3, "pince", "saisir", "vésicule"),
    ("Opé 1", 2, 65.25, "crochet", "couper", "foie"),
    ("b", 3601, 3603, "pince", "saisir", "vésicule"),
]
TIMES = {
    "seconds": lambda t: f"{t:g}",
    "minutes": lambda t: f"{int(t // 60):02}:{t % 60:05.2f}",
    "hours": lambda t: f"{int(t // 3600)}:{int(t // 60 % 60):02}:{t % 60:05.2f}",
}


def read(folder, content):
    (folder / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = read_labels(folder, "table")
    return dataset.classes, dataset.require_videos(dataset.ids)


@given(
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(list(TIMES)),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["NFC", "NFD"]),
    st.sets(st.sampled_from(["bom", "title", "blank", "spaces", "quotes", "suffix"])),
)
def test_an_untidy_file_gives_the_clean_files_labels(
    tmp_path_factory, mark, ending, times, case, form, habits
):
    def line(cells):
        cells = [f" {cell}  " if "spaces" in habits else cell for cell in cells]
        return mark.join(f'"{cell}"' if "quotes" in habits else cell for cell in cells)

    lines = ["Étude 2024" + mark * 5, ""] * ("title" in habits) + [line(map(case, HEADER))]
    for k, (video, start, end, *names) in enumerate(ROWS):
        spans = [TIMES[times](t).replace(".", "," if mark == ";" else ".") for t in (start, end)]
        lines.append(
            line([video + ".MP4" * ("suffix" in habits), *spans, *map(case if k else str, names)])
        )
        lines += ["", mark * 5] * ("blank" in habits)
    text = "\ufeff" * ("bom" in habits) + unicodedata.normalize(form, ending.join(lines))

    classes, (first, second) = read(tmp_path_factory.mktemp("table"), text)
    assert classes.ontology.names("ivt") == ["crochet,couper,foie", "pince,saisir,vésicule"]
    assert (first.id, second.id) == ("Opé 1", "b")
    assert [np.flatnonzero(column).tolist() for column in first.flags("triplet", 2).T] == [
        list(range(2, 66)),
        [1, 2],
    ]
    assert np.argwhere(second.flags("triplet", 2)).tolist() == [[3601, 1], [3602, 1]]


def test_time_that_no_interval_covers_has_no_phase(tmp_path):
    classes, (video,) = read(tmp_path, "video,start,end,phase\na,1,3,Open\na,5,6,close\n")
    assert (video.numbers.tolist(), [classes.phases[k] for k in video.ids("phase")]) == (
        [1, 2, 5],
        ["open", "open", "close"],
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,5,2,x", "row 2 ends at 2, before it starts"),
        ("a,0,soon,x", "row 2 has end 'soon'"),
        ("a,0,1:75,x", "row 2 .* above 59"),
        ("a,0,nan,x", "row 2 has end 'nan'"),
        ('a,0,"1,500",x', "row 2 .* decimals or thousands"),
        ("a,0,5,2,5,x", "row 2 has more cells"),
        ("a,0,5,x\na,4,9,y", "row 3 overlaps another phase of a at 4 s"),
        ("a,0,999999999,x", "limit of 100 hours"),
        ("../../etc/a,0,5,x", "row 2 .* name alone"),
        ('a,0,5,"x', "check its quotes"),
        ("a,0,5,", "row 2 has no phase"),
    ],
)
def test_what_is_wrong_or_ambiguous_names_its_row(tmp_path, rows, cause):
    with pytest.raises(InputError, match=rf"labels\.csv: .*{cause}"):
        read(tmp_path, f"video,start,end,phase\n{rows}\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_is_read_with_or_without_a_byte_order_mark(tmp_path, encoding, mark):
    text = f"{mark}video,start,end,phase\r\na,0,5,préparation\r\n"
    assert read(tmp_path, text.encode(encoding))[0].phases == ("préparation",)


def test_a_code_page_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"labels\.csv: line 2 is not UTF-8"):
        read(tmp_path, "video,start,end,phase\na,0,5,préparation\n".encode("cp1252"))


def test_names_that_differ_in_punctuation_alone_get_a_warning(tmp_path):
    read(tmp_path, "video,start,end,phase\na,0,1,cut duct\na,1,2,cut_duct\n")
    (problem,) = read_labels(tmp_path, "table").problems
    assert "'cut_duct' and 'cut duct' are two classes" in problem.message


def test_limits_on_size_and_classes(tmp_path):
    with pytest.raises(InputError, match="at most 2000 classes"):
        read(
            tmp_path,
            "video,start,end,phase\n" + "".join(f"a,{k},{k + 1},p{k}\n" for k in range(2001)),
        )
    with Path("labels.csv").open("wb") as file:
        file.truncate(65 << 20)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_labels(tmp_path, "table").raise_errors()


def test_the_apostrophe_that_guards_against_formulas_is_dropped(tmp_path):
    classes, videos = read(tmp_path, "video,start,end,phase\n'=b.mp4,0,1,'-x\n'c,0,1,''=y\n")
    assert ([video.id for video in videos], classes.phases) == (["'c", "=b"], ("'=y", "-x"))


def test_what_pandas_leaves_behind(tmp_path):
    rows = "video,start,end,phase,case\na,0,1,1,17\nb,0,1,1.0,17.0\nb,1,2,NaN,17.0\n"
    assert [video.facts["case"] for video in read(tmp_path, rows)[1]] == ["17", "17"]
    missing, twice = (problem.message for problem in read_labels(tmp_path, "table").problems)
    assert "'nan' is taken as a class" in missing and "'1.0' and '1' are two classes" in twice
