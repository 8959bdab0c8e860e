"""The pointers that Git leaves in place of large files when Git LFS is not installed."""

from __future__ import annotations

from pathlib import Path

from spirit.errors import InputError

LFS_CAUSE = "is only a Git LFS pointer, because its repository was cloned without Git LFS"
LFS_CURE = "Install Git LFS, and run `git lfs pull` in that repository"
_START = b"version https://git-lfs.github.com/spec/"


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def refuse_lfs_pointer(path: Path) -> None:
    if is_lfs_pointer(path):
        raise InputError(f"{path}: {LFS_CAUSE}. {LFS_CURE}")
