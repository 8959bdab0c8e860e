"""Only a person's rows are labels, and a review changes only what a person checked."""

import csv
import shutil
from pathlib import Path

import pytest
from command import refused, results, sets, spirit
from labelled import printed, write_files

HEADER = "video,start,end,phase,source,score\n"
LABELS = "video,start,end,phase\na,0,10,sew\nb,0,2,cut\n"
REVIEW = HEADER + "a,0,2,cut,corrected,\na,2,3,,corrected,\na,3,10,cut,model,0.9\n"
# As release 0.1 wrote them, and as we do.
SEGMENTS = [
    '\ufeff"video","start","end","duration","phase","score"\n"a",0,10,10,"cut",0.93\n"c",0,5,5,"cut",1.0',
    "video,start,end,duration,phase,score,source\na,0,10,10,cut,0.93,model\nc,0,5,5,cut,1.0,model",
]
AS_LABELLED = ["a,phase,0,10,sew", "b,phase,0,2,cut"]


@pytest.mark.parametrize("name", ["labels.csv", "below/labels.csv"])
def test_a_review_changes_only_the_stretches_that_were_checked(name):
    write_files({name: LABELS, "a-reviewed.csv": REVIEW})
    assert printed() == ["a,phase,0,2,cut", "a,phase,3,10,sew", "b,phase,0,2,cut"]


def test_a_model_is_not_scored_against_its_own_unchecked_rows():
    review = HEADER + "a,0,1,cut,confirmed,\na,1,10,cut,model,0.9\n"
    said = "".join(f"{second}\tcut\n" for second in range(10))
    write_files({"data/labels.csv": LABELS, "data/r.csv": review, "p/a-phase.txt": said})
    assert results("score", "p", "--data", "data", "--format", "table")["accuracy"] == 0.1


def test_a_review_alone_gives_its_checked_stretches_and_the_labels_that_it_copied():
    write_files({"a.csv": REVIEW, "b.csv": HEADER + "b,0,4,sew,label,\nb,4,6,cut,confirmed,"})
    assert printed() == ["a,phase,0,2,cut", "b,phase,0,4,sew", "b,phase,4,6,cut"]
    # The labels have been mended since.
    write_files({"labels.csv": "video,start,end,phase\nb,0,3,open"})
    assert printed()[1:] == ["b,phase,0,3,open", "b,phase,4,6,cut"]


@pytest.mark.parametrize("segments", SEGMENTS)
def test_segments_are_no_labels_in_any_folder(segments):
    write_files({"labels.csv": LABELS, "out/segments.csv": segments})
    assert printed() == AS_LABELLED
    assert "segments.csv" in spirit("data", "labels", ".").stderr
    assert "predictions" in refused("data", "labels", "out/segments.csv")


def test_other_tables_say_who_made_their_rows():
    rows = "video,start,end,phase,confidence{}\na,0,4,cut,0.8{}\na,4,6,sew,0.7{}"
    write_files({"t.csv": rows.format("", "", "")})
    assert "a column `source`" in refused("data", "labels", ".")
    write_files({"t.csv": rows.format(",source", ",person", ",Model")})
    assert printed() == ["a,phase,0,4,cut"]


def test_of_classes_that_overlap_only_those_that_were_checked_change():
    review = (
        "video,start,end,event,source,score\n"
        "a,0,4,clip,confirmed,\na,2,8,grasper,model,0.8\na,6,8,hook,model,0.7\na,5,7,,corrected,"
    )
    write_files({"review.csv": review})
    assert printed() == ["a,event,0,2,clip"]
    write_files({"labels.csv": "video,start,end,event\na,3,8,hook"})
    assert printed() == ["a,event,0,4,clip", "a,event,3,5,hook", "a,event,5,6,", "a,event,6,8,hook"]


def test_two_reviews_add_up_unless_they_differ_where_both_were_checked():
    write_files(
        {"anna.csv": REVIEW, "ben.csv": HEADER + "a,0,8,cut,model,0.9\na,8,9,sew,corrected,"}
    )
    assert printed() == ["a,phase,0,2,cut", "a,phase,8,9,sew"]
    write_files({"ben.csv": HEADER + "a,0,4,sew,confirmed,"})
    assert "'anna.csv', 'ben.csv'" in refused("data", "labels", ".")
    assert printed(".", *sets("data.format_options.annotator=ben")) == ["a,phase,0,4,sew"]


def test_the_names_of_the_users_columns_do_not_apply_to_a_review():
    write_files({"labels.csv": "video,start,end,Schritt\nb,0,49,cut\n", "review.csv": REVIEW})
    columns = "data.columns={start_frame='start', end_frame='end', phase='Schritt'}"
    assert printed(".", *sets(columns, "data.format_options.fps=25")) == [
        "a,phase,0,2,cut",
        "b,phase,0,2,cut",
    ]


def test_another_column_named_source_is_no_review():
    write_files({"labels.csv": HEADER + "a,0,4,cut,Bern,\n"})
    assert printed() == ["a,phase,0,4,cut"]


def cases(source):
    shutil.rmtree("out", ignore_errors=True)
    said = spirit("summary", source, "--out", "out").stdout
    rows = csv.DictReader(Path("out/cases.csv").read_text("utf-8-sig").splitlines())
    return said, {row["case"]: (row["(total)"], row["(source)"]) for row in rows}


@pytest.mark.parametrize("segments", SEGMENTS)
def test_a_summary_takes_predictions_only_by_name_and_says_so_for_each_case(segments):
    unfinished = REVIEW.replace("a,", "d,")
    write_files({"labels.csv": LABELS, "segments.csv": segments, "d.csv": unfinished}, "data")
    said, found = cases("data")
    assert found == {"a": ("10", "labels"), "b": ("2", "labels")} and "model" not in said
    said, found = cases("data/segments.csv")
    assert found == {"a": ("10", "model"), "c": ("5", "model")} and "2 of 2 cases" in said
    assert cases("data/d.csv")[1] == {"d": ("9", "partly model")}


def test_a_models_phase_file_is_no_label_wherever_it_is_copied():
    write_files(
        {"labels.csv": LABELS, "c-phase.txt": "Frame\tPhase\tPredicted by SPIRIT\n0\tcut\n"}
    )
    assert printed() == AS_LABELLED
    assert "a model's predictions" in refused("data", "labels", ".", "--format", "cholec80")
