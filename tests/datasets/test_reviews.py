"""What the review page saves, beside the labels that were there before."""

from pathlib import Path
from unittest import mock

import pytest
from spirit.config.settings import for_dataset
from spirit.datasets.corpus import open_corpus
from spirit.datasets.readers import read_labels
from spirit.errors import InputError, log

HEADER = "video,start,end,phase,source,score\n"
UNTOUCHED = HEADER + "a,0,4,cut,model,0.9\n"
CORRECTED = HEADER + "a,0,1,cut,label,\na,1,3,sew,corrected,\na,3,4,,corrected,\n"
LABELS = "video,start,end,phase\na,0,4,sew\nb,0,2,cut\n"


def read(files, **options):
    for name, text in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text)
    return read_labels(Path("data"), "table", options)


def phases(dataset):
    return {
        v.id: [dataset.classes.phases[k] for k in v.phases]
        for v in dataset.require_videos(dataset.ids)
    }


@pytest.mark.parametrize("name", ["labels.csv", "below/labels.csv"])
def test_a_corrected_review_takes_the_place_of_that_videos_labels_and_says_so(name):
    dataset = read({name: LABELS, "a-reviewed.csv": CORRECTED})
    assert phases(dataset) == {"a": ["cut", "sew", "sew"], "b": ["cut", "cut"]}
    (notice,) = dataset.problems
    assert f"from a-reviewed.csv, since a review takes the place of {name}" in notice.message


def test_an_untouched_review_replaces_nothing():
    dataset = read({"labels.csv": LABELS, "a-reviewed.csv": UNTOUCHED})
    assert phases(dataset)["a"] == ["sew"] * 4
    assert "nothing was corrected in a-reviewed.csv" in dataset.problems[0].message


def test_two_reviews_of_a_video_are_not_merged():
    files = {"anna.csv": CORRECTED, "ben.csv": UNTOUCHED.replace("model", "confirmed")}
    with pytest.raises(InputError, match=r"anna\.csv.*ben\.csv.*Keep one"):
        phases(read(files))
    assert phases(read({}, annotator="ben")) == {"a": ["cut"] * 4}


def test_the_names_of_the_users_columns_do_not_apply_to_a_review():
    files = {"labels.csv": "video,start,end,Schritt\nb,0,49,cut\n", "review.csv": CORRECTED}
    columns = {"start_frame": "start", "end_frame": "end", "phase": "Schritt"}
    dataset = read(files, columns=columns, fps=25)
    assert phases(dataset) == {"a": ["cut", "sew", "sew"], "b": ["cut", "cut"]}


def test_another_column_named_source_is_no_review():
    dataset = read({"labels.csv": HEADER + "a,0,4,cut,Bern,\n"})
    assert "not read: source" in dataset.problems[0].message


def test_training_names_unlisted_videos_and_predictions_that_it_would_score(five_videos):
    labels = five_videos / "labels.csv"
    labels.write_text("\n".join(labels.read_text().splitlines()[:-2]))
    (five_videos / "e-reviewed.csv").write_text(UNTOUCHED.replace("a,0", "e,0"))
    lists = {"task": "phases", "data.train": ["a", "b"], "data.val": ["c"], "data.test": ["e"]}
    with mock.patch.object(log, "warning") as warning:
        open_corpus(for_dataset(five_videos, "table", lists))
    notices = "\n".join(call.args[0] % call.args[1:] for call in warning.call_args_list)
    assert "so not used: d. To train" in notices
    assert "Labels of e are partly a model's" in notices
