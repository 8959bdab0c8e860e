"""Videos whose frames are scattered over several folders, as those of LLS48 are.

The loader reads one folder of numbered pictures, so each such video gets a folder of symbolic
links in the cache. The links take no room, and the dataset is not written to.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spirit.data.records import Dataset
from spirit.errors import InputError, some
from spirit.storage.cache import cache_folder, digest

LINKS = "frame-links"


def attach_linked_frames(dataset: Dataset) -> None:
    """Give each video in `dataset.frame_files` a folder, or an error if a frame is missing."""
    for id, files in dataset.frame_files.items():
        with dataset.collecting(id):
            dataset.videos[id] = replace(dataset.videos[id], folder=_link_frames(id, files))


def _link_frames(id: str, files: Mapping[int, Path]) -> Path:
    if missing := [file for file in files.values() if not file.is_file()]:
        raise InputError(f"{id}: these frames are labelled but are missing: {some(missing, 3)}")
    targets = {f"{number:06}{file.suffix}": file.absolute() for number, file in files.items()}
    folder = cache_folder() / LINKS / digest(os.getuid(), targets)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, target in targets.items():
            with suppress(FileExistsError):
                (folder / name).symlink_to(target)
    except OSError as error:
        raise InputError(
            f"{folder.parent}: cannot hold links to the frames of {id} ({error.strerror}). Set "
            "SPIRIT_CACHE to a folder that you can write to, on a disk that has symbolic links"
        ) from None
    return folder
