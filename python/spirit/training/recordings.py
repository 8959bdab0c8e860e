"""Opening a split's recordings for a model that reads each frame only once."""

from __future__ import annotations

from spirit.data.corpus import Corpus
from spirit.data.recordings import open_originals, open_recordings
from spirit.data.sampling import Recording
from spirit.inference.feature_cache import FeatureCache


def recordings_to_encode(cache: FeatureCache, corpus: Corpus, part: str) -> list[Recording]:
    """Open a part of the split, and pack or verify no frame store that would not be read."""
    # JPEG copies are other frames than the originals, so they are always needed.
    if corpus.quality(part):
        return corpus.recordings(part)
    originals = open_originals(corpus.videos(part), corpus.config)
    if not any(cache.must_decode(recording.samples()) for recording in originals):
        return originals
    if cache.model.fixed_tokens:
        # Its tokens are cached in place of the frames.
        return open_recordings(corpus.dataset, corpus.split.lists[part], corpus.config)
    return corpus.recordings(part)
