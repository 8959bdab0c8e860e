"""What a file of `spirit features` says of how it was made. Other files of features say nothing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from spirit.data.lineage import Lineage
from spirit.errors import InputError


@dataclass(frozen=True)
class Encoder:
    """The part of a model that made some features.

    Attributes:
        name: Of its backbone, for messages.
        id: A hash of its weights, and of the form of its frames and tokens. Features can only be
            compared if this is the same.
    """

    name: str
    id: str

    def __str__(self) -> str:
        return f"{self.name} ({self.id[:8]})"


@dataclass(frozen=True)
class FeatureOrigin:
    """What made a file of features, and from what.

    Attributes:
        recording: The `content_id` of the recording that was encoded.
        lineage: What the encoder has learnt from.
    """

    recording: str
    encoder: Encoder
    lineage: Lineage

    def arrays(self) -> dict[str, Any]:
        """Return this as arrays of text, which NumPy loads without pickle."""
        return {
            "recording": self.recording,
            "encoder": self.encoder.name,
            "encoder_id": self.encoder.id,
            "trained_on": np.array(self.lineage.trained_on, str),
            "selected_on": np.array(self.lineage.selected_on, str),
        }


def read_origin(path: Path) -> FeatureOrigin | None:
    """Return the origin of a file of features, if the file has one."""
    if path.suffix.lower() != ".npz":
        return None
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return None
        with stored:
            if "encoder_id" not in stored:
                return None
            encoder = Encoder(str(stored["encoder"]), str(stored["encoder_id"]))
            lineage = Lineage.of(map(str, stored["trained_on"]), map(str, stored["selected_on"]))
            return FeatureOrigin(str(stored["recording"]), encoder, lineage)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise InputError(
            f"{path}: is damaged, since it no longer says what made it. Write it again with "
            "`spirit features`"
        ) from None
