"""Whether a picture shows the inside of the body. A picture that may not is never called inside."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_hexdigest

from spirit.storage.cache import digest
from spirit.storage.cache.notes import read_note, write_note
from spirit.storage.versions import package_versions
from spirit.study.hiding.pictures import Floats, Pixels, is_blank, is_blurred, locally_balanced
from spirit.study.hiding.tissue import Tissue

if TYPE_CHECKING:
    from spirit.study.hiding.networks import Networks

# SigLIP's score is about 9 for most frames of an operation, and about -1 for the theatre.
INSIDE_SCORE, CERTAIN_SCORE = 4.0, 7.0
# Most frames of an operation have a likeness of about 0.75 to its references, and faces under 0.4.
FOREIGN_LIKENESS, USUAL_LIKENESS = 0.4, 0.5
USUAL_RED_SHARE = 0.75
# Cosines between the tokens of two pictures.
SIMILAR_SCENE, SAME_SCENE = 0.68, 0.8
REMEMBERED_SCENES = 500


class View(Enum):
    INSIDE = "inside"
    # Darkness, glare, or something against the lens. It is hidden, but its neighbours are not.
    UNCLEAR = "unclear"
    OUTSIDE = "outside"


def _hash(picture: Pixels) -> str:
    return xxh3_64_hexdigest(picture.tobytes())


class Judge:
    """Judges the pictures of one recording, and keeps its verdicts in the cache.

    Args:
        survey: Pictures from all over the recording.

    Attributes:
        references: Those of them that certainly show the inside of the body.
    """

    def __init__(self, survey: Sequence[Pixels], device: str) -> None:
        self._device = device
        self._key = digest("hiding", package_versions(), [_hash(picture) for picture in survey])
        cached = read_note(self._key) or {}
        self._verdicts: dict[str, str] = cached.get("verdicts", {})
        self._scores: list[float] = cached.get("scores") or list(map(self._inside_score, survey))
        scored = zip(survey, self._scores, strict=True)
        self.references = [picture for picture, score in scored if score >= CERTAIN_SCORE]
        self._scenes_inside: list[Floats] = []
        self.save()

    def views(self, pictures: Sequence[Pixels]) -> list[View]:
        hashes = [_hash(picture) for picture in pictures]
        new = {}
        for name, picture in zip(hashes, pictures, strict=True):
            if is_blank(picture):
                self._verdicts[name] = View.UNCLEAR.value
            elif name not in self._verdicts:
                new[name] = picture
        if new:
            corrected = [self._tissue.corrected(picture) for picture in new.values()]
            tokens = self._networks.embed(corrected)
            for k, (name, picture) in enumerate(new.items()):
                red_share = self._tissue.red_share(corrected[k])
                self._verdicts[name] = self._view(picture, red_share, tokens[k]).value
        return [View(self._verdicts[name]) for name in hashes]

    def save(self) -> None:
        write_note(self._key, {"scores": self._scores, "verdicts": self._verdicts})

    def _view(self, picture: Pixels, red_share: float, token: Floats) -> View:
        """Ask the quick questions first, since SigLIP is slow."""
        likeness = self._tissue.likeness(token)
        is_red = red_share >= USUAL_RED_SHARE
        if is_red and likeness >= USUAL_LIKENESS:
            return self._remember_as_inside(token)
        nearest_scene = max((np.dot(scene, token) for scene in self._scenes_inside), default=0)
        if nearest_scene >= SAME_SCENE:
            # It is not remembered itself, or a slow move could lead step by step out of the body.
            return View.INSIDE
        may_be_tissue = nearest_scene >= SIMILAR_SCENE or (is_red and likeness >= FOREIGN_LIKENESS)
        score = self._inside_score(picture)
        # Where nothing else speaks for a picture, SigLIP must be certain of it.
        if score >= (INSIDE_SCORE if may_be_tissue else CERTAIN_SCORE):
            return self._remember_as_inside(token)
        is_unclear = may_be_tissue or score >= INSIDE_SCORE or is_blurred(picture)
        return View.UNCLEAR if is_unclear else View.OUTSIDE

    def _remember_as_inside(self, token: Floats) -> View:
        self._scenes_inside = [*self._scenes_inside, token][-REMEMBERED_SCENES:]
        return View.INSIDE

    def _inside_score(self, picture: Pixels) -> float:
        return self._networks.inside_score(locally_balanced(picture))

    @cached_property
    def _tissue(self) -> Tissue:
        return Tissue(self.references, self._networks.embed)

    @property
    def _networks(self) -> Networks:
        # torch takes seconds to import, and a recording whose verdicts are cached does not need it.
        from spirit.study.hiding.networks import networks_on

        return networks_on(self._device)
