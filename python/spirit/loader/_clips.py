"""Batches of clips."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import integers, thread_count
from ._augment import Augment
from ._batch import Batch, SkippedClip
from ._extension import LoaderError, failure, native
from ._fingerprint import fingerprint
from ._frames import Frames
from ._labels import Labels

ANCHORS = {"end": "end", "centre": "centre", "center": "centre", "start": "start"}

log = logging.getLogger("spirit.loader")


def clip_positions(
    numbers: ArrayLike, ends: ArrayLike, offsets: Sequence[int]
) -> NDArray[np.int64]:
    """Return where in `numbers` the frames lie that are `offsets` before each end: [clips, T].

    This is `ClipLoader`'s own rule, for callers that hold the frames themselves.
    """
    wanted = integers(ends, "ends")[:, None] - integers(offsets, "offsets")
    return native.clip_slots(integers(numbers, "numbers"), wanted.ravel()).reshape(wanted.shape)


def _as_labels(given: Labels | Mapping[str, Any], source: Frames) -> Labels:
    if isinstance(given, Labels):
        return given
    if not isinstance(given, Mapping):
        raise TypeError(f'labels needs names, such as {{"kind": {given!r:.20}}} for each source')
    per_frame = [
        rows
        for name, rows in given.items()
        if name == "triplets" or (name != "ontology" and np.ndim(rows))
    ]
    # Asking for a lazy video's numbers would open it.
    if "numbers" in given or not per_frame:
        return Labels(**given)
    try:
        return Labels(source.numbers, **given)
    except LoaderError:
        # The extension comes to this source too, and then raises or skips as it was asked to.
        return Labels(np.arange(len(per_frame[0])), **given)


class ClipLoader:
    """Batches of clips, decoded in background threads without the GIL.

    By default a clip is a frame, its anchor, and those before it: with `clip_len=4, stride=2`, the
    clip of frame 10 is 4, 6, 8, 10. A frame that does not exist is replaced by the nearest toward
    the anchor, so the clip of frame 3 is 0, 0, 1, 3. Choice, order and augmentation depend on the
    seed and the epoch alone. Finishing a pass moves on to the next epoch.

    Args:
        sources: Frames of one size.
        clip_len: Frames per clip.
        stride: Step between the numbers of a clip's frames.
        batch_size: Clips per batch on this rank.
        shuffle: Shuffled ranks slice one global order and take equally many steps. Unshuffled
            ones hold each clip exactly once, and may differ by a step.
        augment: `True` for RandAugment, or an `Augment`. Drawn once per clip.
        seed: Any integer.
        labels: Per source, `Labels`, or a mapping of its arguments, in which `numbers` defaults
            to all of the source's frames. `{"kind": 3}` labels the whole source.
        ends: Per source, the numbers of the anchors. By default the labelled frames, or all.
        anchor: Where in its clip the anchor lies: at the "end", so that clips are causal; in the
            "centre", at `clip_len // 2`; or at the "start".
        per_source: Take this many clips of each source in an epoch: at random if shuffled, and
            otherwise evenly spread. Unless `ends` or sparse labels name them, they lie wholly
            inside the source, if any does.
        weights: Per source, a number, or one for each clip in the order of `ends`, the labels or
            the frames. An epoch keeps its length, and draws clips in proportion. With
            `per_source`, numbers weigh the sources, and arrays the clips within each.
        threads: Decoding threads; by default one per core, up to 16.
        rank: This process's place among `world_size`.
        world_size: Processes that share each epoch.
        drop_last: Leave out a last batch that is not full.
        run_len: Keep this many consecutive clips together under one augmentation, so that they
            share frames.
        decode: If false, `Batch.frames` and `Batch.transform` are empty: for looking up features
            by `Batch.origin`.
        on_error: With "skip", a clip that cannot be read is left out of its batch, listed in
            `skipped` and logged. All other clips keep their batches, so resuming stays exact. A
            batch with no clip left is not yielded, except by shuffled ranks, which must take
            equally many steps: there it repeats a later clip.

    Attributes:
        skipped: The clips that were skipped since this epoch began, or was resumed.

    Raises:
        LoaderError: A clip's anchor is missing, or a triplet id is outside the ontology.
            While iterating: a clip cannot be read. The error's `source` is its source's index.
    """

    def __init__(
        self,
        sources: Sequence[Frames],
        clip_len: int = 8,
        stride: int = 1,
        batch_size: int = 16,
        shuffle: bool = False,
        augment: bool | Augment = False,
        seed: int = 0,
        *,
        labels: Sequence[Labels | Mapping[str, Any]] | None = None,
        ends: Sequence[ArrayLike | None] | None = None,
        anchor: Literal["end", "centre", "center", "start"] = "end",
        per_source: int | None = None,
        weights: Sequence[ArrayLike] | NDArray[Any] | None = None,
        threads: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        run_len: int = 1,
        decode: bool = True,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        if isinstance(sources, Frames) or not all(isinstance(s, Frames) for s in sources):
            raise TypeError("sources must be a list of what open_frames returns")
        for name, given in (("labels", labels), ("ends", ends), ("weights", weights)):
            if given is not None and (isinstance(given, Labels) or len(given) != len(sources)):
                raise ValueError(
                    f"{name} needs one entry for each of the {len(sources)} sources, in a list"
                )
        if anchor not in ANCHORS:
            raise ValueError(f'anchor must be "end", "centre" or "start", not {anchor!r}')
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error must be "raise" or "skip", not {on_error!r}')
        counts = {
            "per_source": per_source,
            "clip_len": clip_len,
            "stride": stride,
            "batch_size": batch_size,
            "run_len": run_len,
            "rank": rank,
            "world_size": world_size,
        }
        for name, value in counts.items():
            if value is not None and (np.ndim(value) or value < 0):
                raise ValueError(f"{name} must be one number, and must not be negative")
        self._sources = list(sources)
        self._labels = [] if labels is None else list(map(_as_labels, labels, sources))
        self._ends = [None] * len(sources) if ends is None else list(ends)
        weighted = [] if weights is None else weights
        self._settings: dict[str, Any] = {
            **counts,
            "anchor": ANCHORS[anchor],
            "weights": [self._weight(given, k) for k, given in enumerate(weighted)],
            "shuffle": bool(shuffle),
            "drop_last": bool(drop_last),
            "augment": Augment() if augment is True else augment or None,
            "seed": int(seed) % 2**64,
            "threads": thread_count(threads),
            "decode": bool(decode),
            "skip_broken": on_error == "skip",
        }
        self._layout = self._labels[0]._layout() if self._labels else {}
        self._epoch = self._step = self._skip = 0
        self.skipped: list[SkippedClip] = []
        self._logged_sources: set[int] = set()
        self._native = self._build()

    def __len__(self) -> int:
        """Return the number of batches in an epoch on this rank, before any is skipped."""
        return self._native.steps()

    def __iter__(self) -> Iterator[Batch]:
        # A caller that takes exactly len(self) batches never sees the pass end.
        if not self._skip and 0 < self._step == len(self):
            self._epoch += 1
        self._step, self._skip = self._skip, 0
        self.skipped = []
        return self._pass(self._native.batches(self._epoch, self._step))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, from its start or from a position just loaded in it."""
        if not (self._skip and epoch == self._epoch):
            self.load_state_dict({"epoch": epoch, "step": 0})

    def state_dict(self) -> dict[str, int]:
        """Return the epoch, and how many of its batches have been handed out.

        Within an epoch, it also holds the number of clips, and hashes of the settings and sources
        that decide their order.
        """
        state = {"epoch": self._epoch, "step": self._step}
        if self._step:
            state |= {"order": self._order(), "sources": self._sources_fingerprint}
            state |= {"clips": self._native.clips(), "weights": self._weights_fingerprint}
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass continue from where `state_dict` was called.

        Args:
            state: What `state_dict` returned. The sources may have been moved or packed since,
                but their files must have the same names, in the same order.

        Raises:
            ValueError: The position is in another order of clips.
        """
        if state["epoch"] < 0 or not 0 <= state["step"] <= len(self):
            raise ValueError(f"{dict(state)} is no position in epochs of {len(self)} batches")
        if state.get("order", self._order()) != self._order():
            raise ValueError(
                "this position is in another order of clips: the sources, the seed or batch_size x "
                "world_size have changed. To start its epoch again, call set_epoch"
            )
        if "sources" in state and state["sources"] != self._sources_fingerprint:
            raise ValueError(
                "this position is in another order of clips: it was saved with other sources, or "
                "with these in another order. Pass the same files in the same order, or call "
                "set_epoch to start its epoch again"
            )
        if state.get("weights", self._weights_fingerprint) != self._weights_fingerprint:
            raise ValueError(
                "this position is in another order of clips: it was saved with other weights. To "
                "start its epoch again, call set_epoch"
            )
        # A video that cannot be opened may count as fewer clips than it does once mended.
        if state.get("clips", self._native.clips()) != self._native.clips():
            raise ValueError(
                f"this position is in another order of clips: an epoch had {state['clips']} clips, "
                f"and now has {self._native.clips()}. To start its epoch again, call set_epoch"
            )
        self._epoch = state["epoch"]
        self._step = self._skip = state["step"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._native = self._build()

    @cached_property
    def _sources_fingerprint(self) -> int:
        return fingerprint(self._sources)

    @cached_property
    def _weights_fingerprint(self) -> int:
        return zlib.crc32(np.hstack([0.0, *self._settings["weights"]]).tobytes())

    def _order(self) -> int:
        """Hash what decides the clips of each step, over all ranks."""
        settings = self._settings
        shared = [settings[name] for name in ("seed", "shuffle", "per_source", "run_len")]
        shared += [len(self._sources), settings["batch_size"] * settings["world_size"]]
        return zlib.crc32(repr([int(value or 0) for value in shared]).encode())

    def _weight(self, given: ArrayLike, source: int) -> float | list[float]:
        """Return a source's weight, or its clips' in the order that the extension has them."""
        weights = np.asarray(given, np.float64)
        if weights.ndim > 1:
            raise ValueError("weights needs a number, or a flat array, for each source")
        if self._labels and self._ends[source] is None:
            order = self._labels[source]._order
            weights = weights[order] if weights.shape == order.shape else weights
        return weights.tolist()

    def _build(self) -> native.Loader:
        inputs = []
        for k, (source, ends) in enumerate(zip(self._sources, self._ends, strict=True)):
            if self._labels and self._labels[k]._layout() != self._layout:
                first = self._sources[0].path
                raise ValueError(
                    f"the targets of {source.path} and {first} differ in name or type: "
                    f"{self._labels[k]._layout()} against {self._layout}"
                )
            try:
                labels = self._labels[k]._build() if self._labels else None
            except ValueError as error:
                raise failure(source.path, str(error)) from None
            # Frames that were picked for labelling are all wanted, even close to the start.
            labelled = self._labels[k]._numbers if self._labels else None
            if ends is None and labelled is not None and (np.diff(labelled) > 1).any():
                ends = labelled
            numbers = None if ends is None else integers(ends, "ends").tolist()
            inputs.append((source._source, labels, numbers))
        try:
            return native.Loader(inputs, self._settings)
        except LoaderError as error:
            raise self._with_index(error) from None

    def _with_index(self, error: native.LoaderError) -> native.LoaderError:
        """Say which source it was, since several may have one name."""
        if error.source is not None and len(self._sources) > 1:
            error.args = (f"{error} (source {error.source})",)
        return error

    def _pass(self, batches: native.Batches) -> Iterator[Batch]:
        is_whole_epoch = self._step == 0 and self._settings["world_size"] == 1
        has_yielded = False
        try:
            for raw in batches:
                self._step += 1
                for frame, error in raw["skipped"]:
                    self._report(SkippedClip(error.source, frame, self._with_index(error)))
                if len(raw["video"]):
                    has_yielded = True
                    yield self._batch(raw)
        except LoaderError as error:
            raise self._with_index(error) from None
        if is_whole_epoch and self.skipped and not has_yielded:
            raise LoaderError(f"no clip could be read. The first error: {self.skipped[0].error}")
        self._epoch, self._step = self._epoch + 1, 0

    def _report(self, clip: SkippedClip) -> None:
        self.skipped.append(clip)
        if clip.video not in self._logged_sources:
            self._logged_sources.add(clip.video)
            log.warning("Skipping the clips that cannot be read: %s", clip.error)

    def _batch(self, raw: Mapping[str, Any]) -> Batch:
        clips = len(raw["video"])
        return Batch(
            frames=raw["frames"].reshape(-1, *self._native.size(), 3),
            index=raw["index"].reshape(clips, -1),
            video=raw["video"],
            frame=raw["frame"],
            labels={
                name: raw["labels"][name].view(dtype).reshape(clips, *shape)
                for name, (dtype, shape) in self._layout.items()
            },
            origin=raw["origin"].reshape(-1, 2),
            transform=raw["transform"].reshape(-1, 3, 3),
            _bounds=raw["bounds"].reshape(-1, 7),
        )
