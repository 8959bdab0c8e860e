"""The state that a stage resumes from."""

from __future__ import annotations

import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from spirit.errors import InputError
from spirit.models.migrations import migrate_tensors
from spirit.models.pretrained.checkpoints import load_strictly, read_tensors
from spirit.storage.files import check_format, replacing
from spirit.training.optimiser import Updater

FORMAT, VERSION = "spirit-state", 2


@dataclass
class Position:
    """How far a stage has come. Random numbers need no saving: each step seeds its own.

    Attributes:
        losses: One for each update of this epoch so far.
        terms: The named parts of the latest of those, where a loss has several.
        best: The score of the best epoch so far, whose weights have been saved.
        rows: The stage's log.
        val_videos: The videos on which `best` was measured. Version 1 does not say.
    """

    epoch: int = 0
    losses: list[float] = field(default_factory=list)
    terms: list[dict[str, float]] = field(default_factory=list)
    best: float | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)
    val_videos: list[str] | None = None


def save_state(path: Path, position: Position, updater: Updater) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "position": asdict(position),
        "module": updater.objective.state.state_dict(),
        "optimiser": updater.optimiser.state_dict(),
    }
    if updater.average:
        content["average"] = updater.average.means
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # torch's writer hides the disk's error behind its own.
            raise (error.__context__ or error) from None


def _is_intact(path: Path) -> bool:
    """Verify the CRCs that torch writes into its archive, but does not check when it loads."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None
        except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError):
            return False


def load_state(path: Path, updater: Updater) -> Position:
    if not _is_intact(path):
        raise InputError(
            f"{path}: is cut off or damaged. Restore it from a copy, or delete it and resume: "
            "its stage then starts again, and the stages before it are kept"
        )
    content = read_tensors(path)
    check_format(path, content, FORMAT, VERSION)
    load_strictly(
        updater.objective.state, migrate_tensors(content["module"], content["version"]), path
    )
    updater.optimiser.load_state_dict(content["optimiser"])
    if updater.average:
        updater.average.load(content["average"])
    return Position(**content["position"])
