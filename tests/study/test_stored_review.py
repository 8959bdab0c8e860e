"""A review page of version 3, and what two raters and an arbiter saved from such pages."""

import shutil
from pathlib import Path

from command import REPOSITORY, results, spirit
from labelled import printed

STORED = REPOSITORY / "tests/stored/v4/review"


def test_the_saved_files_are_read_and_the_page_is_added_to():
    found = [row for row in printed(STORED / "data") if not row.endswith(",")]
    assert sorted(found) == ["a,event,2,6,hook", "a,event,2,9,clipper"]
    assert results("agreement", STORED / "data")["raters"] == ["Anna", "Ben"]
    shutil.copytree(STORED / "page", "page")
    Path("tools.txt").write_text("hook\nclipper")
    options = "--classes", "tools.txt", "--task", "events", "--show-out-of-body"
    spirit("label", shutil.copy(STORED / "data/a.mp4", "b.mp4"), *options, "--out", "page")
    assert all(f'"id": "{id}"' in Path("page/index.html").read_text() for id in "ab")
