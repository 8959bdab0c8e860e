"""Lay out seven real operations with triplets as one dataset, for the config `real-operations`.

    python benches/real_operations.py DATA data/real-operations

DATA holds `cholect50-sample`, `cholec80-timelapse` and `cholec80-timelapse-tracks`. The recordings
are linked, not copied. Null triplets are left out, since only the first of these labels them.
"""

import csv
import subprocess
import sys
from pathlib import Path


def triplet_rows(source: Path, format: str) -> list[dict[str, str]]:
    command = [sys.executable, "-m", "spirit", "data", "labels", source, "--format", format]
    rows = csv.DictReader(subprocess.check_output(command, encoding="utf-8-sig").splitlines())
    return [
        row | {"label": "" if "null_verb" in row["label"] else row["label"]}
        for row in rows
        if row["track"] == "triplet"
    ]


def main(data: Path, out: Path) -> None:
    sampled = triplet_rows(data / "cholect50-sample", "cholect50")
    whole = triplet_rows(data / "cholec80-timelapse-tracks/triplets.csv", "table")
    recordings = {data / "cholect50-sample/videos" / row["video"] for row in sampled}
    recordings |= {data / "cholec80-timelapse" / f"{row['video']}.mp4" for row in whole}
    out.mkdir(parents=True)
    for recording in recordings:
        (out / recording.name).symlink_to(recording.absolute())
    with (out / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(whole[0]))
        writer.writeheader()
        writer.writerows(sampled + whole)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
