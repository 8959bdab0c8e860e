"""Words and files that lie among labels, and name no class."""

import numpy as np
import pytest
from command import refused, spirit
from labelled import printed, write_files

LABELS = "video,start,end,phase\nop1,0,3,a\n"


@pytest.mark.parametrize("last", ["End.", "End of operation", "The end", "Surgery finished", "-"])
def test_a_last_row_may_only_end_the_phase_before_it(last):
    write_files({"d/labels.csv": f"video,start,phase\nop1,0,a\nop1,3,end of b\nop1,7,{last}"})
    assert printed("d") == ["op1,phase,0,3,a", "op1,phase,3,7,end of b"]


@pytest.mark.parametrize("cell", ["?", "-", "??", "\u2013"])
def test_a_placeholder_is_an_empty_cell(cell):
    write_files({"d/labels.csv": f"{LABELS}op1,3,6,{cell}"})
    assert "has no phase" in refused("data", "labels", "d")


def test_a_copied_table_of_scores_is_no_label_file():
    write_files({"d/labels.csv": LABELS, "d/op1-scores.csv": "frame,a,b\n0,1,0\n1,0.75,0.25"})
    assert "holds a model's scores" in spirit("data", "labels", "d").stderr


def test_only_arrays_that_are_no_labelled_videos_features_get_a_notice():
    write_files({"d/labels.csv": LABELS})
    for name in ("op1", "more"):
        np.save(f"d/{name}.npy", np.zeros((3, 4)))
    said = spirit("data", "labels", "d").stderr
    assert "more.npy: is not read" in said
    assert "op1.npy" not in said
