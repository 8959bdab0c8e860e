"""The clip classifier, on a feature of each frame that gives its instruments more weight."""

from __future__ import annotations

from spirit.models.heads.clip import ClipHead
from spirit.models.heads.options import FlatOptions


class InstrumentHead(ClipHead):
    """Its token is the mean of a frame's grey patches, followed by the class token.

    Phases are told by their instruments, which are small, and of metal or plastic. A token of the
    whole frame says more about the patient's tissue.
    """

    Options = FlatOptions  # type: ignore[assignment]
    reads_instruments = True
