"""A stopped run with fingerprints and a state of version 2, as it was written."""

import shutil

from command import REPOSITORY, refused, sets, spirit
from mishaps import cut

STORED = REPOSITORY / "tests/stored/v2"


def test_stored_fingerprints_still_tell_their_dataset_from_another():
    shutil.copytree(STORED / "stopped", "run")
    cut(shutil.copytree(STORED / "data", "other") + "/b/000003.png")
    resume = ["train", "run", "--resume"]
    assert "the recordings of b differ" in refused(*resume, *sets("data.root=other"))
    resumed = spirit(*resume, *sets(f"data.root={STORED / 'data'}"))
    assert "resuming epoch 1 after step 1" in resumed.stderr
