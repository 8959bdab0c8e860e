"""What a dataset's tracks say, in forms that a test can spell out."""

import csv
import io
from pathlib import Path

from command import spirit


def write_files(files, root="."):
    for name, content in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content if isinstance(content, bytes) else content.encode())


def printed(source=".", *options):
    """Return the rows of `spirit data labels`, as "video,track,start,end,label"."""
    header, *rows = csv.reader(io.StringIO(spirit("data", "labels", source, *options).stdout))
    assert header == ["video", "track", "start", "end", "label"]
    return [",".join(row) for row in rows]


def phase_names(dataset, id):
    return [dataset.classes.phases[k] for k in dataset.videos[id].ids("phase") if k >= 0]


def flags(video, track):
    """Return [frames, classes] of a video that was labelled with rows of flags."""
    return video.flags(track, video.tracks[track].width)
