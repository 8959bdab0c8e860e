"""Batches of clips."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import integers, thread_count
from ._extension import failure, native
from ._frames import Frames
from ._labels import Labels

ANCHORS = {"end": "end", "centre": "centre", "center": "centre", "start": "start"}


def clip_positions(
    numbers: ArrayLike, ends: ArrayLike, offsets: Sequence[int]
) -> NDArray[np.int64]:
    """Return where in `numbers` the frames lie that are `offsets` before each end: [clips, T].

    This is `ClipLoader`'s own rule, for callers that hold the frames themselves.
    """
    wanted = integers(ends, "ends")[:, None] - integers(offsets, "offsets")
    return native.clip_slots(integers(numbers, "numbers"), wanted.ravel()).reshape(wanted.shape)


@dataclass(frozen=True)
class Augment:
    """What each clip's augmentation is drawn from. The default is torchvision's RandAugment.

    `Augment(count=0, flip=0.5)` only flips. The transforms from `vertical_flip` to `noise` follow
    the operations, in the order below. Each is given as its chance, and its amounts are drawn
    evenly from minus to plus its limits.

    Attributes:
        count: Operations per clip (N).
        magnitude: Their strength (M), from 0 to 30.
        operations: torchvision's names of those to choose among, such as "ShearX"; by default all.
        flip: The chance of mirroring left and right, before the operations.
        vertical_flip: Mirror top and bottom.
        autocontrast: Stretch each channel to the full range.
        rotate: Rotate onto a black canvas that holds the whole frame, and scale that back.
        rotate_limit: In degrees.
        shift_scale_rotate: All three at once, bilinear, with the edges mirrored.
        shift_scale_rotate_limits: A share of each side, a share of the size, and degrees.
        hsv: Add to hue, saturation and value.
        hsv_limits: In OpenCV's units: 180 to a turn of hue, and 255 for the other two.
        noise: Add Gaussian noise, new in each frame.
        noise_variance: Its lowest and highest variance, in levels squared.
        one_of: A clip gets at most one of `flip` and the transforms. Their chances then add up to
            at most 1, and the rest is the chance of none.
        resized_crop: The least and greatest share of the picture's area, such as (0.3, 1.0). A
            random box of the full-size picture is scaled to the size, before all else and in
            place of the source's `fit`, as by torchvision's `RandomResizedCrop`.
        resized_crop_ratio: The box's least and greatest width over height, as a multiple of the
            size's.
    """

    count: int = 2
    magnitude: int = 9
    operations: Sequence[str] | None = None
    flip: float = 0.0
    _: KW_ONLY
    vertical_flip: float = 0.0
    autocontrast: float = 0.0
    rotate: float = 0.0
    rotate_limit: float = 90.0
    shift_scale_rotate: float = 0.0
    shift_scale_rotate_limits: tuple[float, float, float] = (0.0625, 0.1, 45.0)
    hsv: float = 0.0
    hsv_limits: tuple[float, float, float] = (5.0, 5.0, 5.0)
    noise: float = 0.0
    noise_variance: tuple[float, float] = (10.0, 50.0)
    one_of: bool = False
    resized_crop: tuple[float, float] | None = None
    resized_crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        if self.resized_crop is not None and np.shape(self.resized_crop) != (2,):
            raise ValueError("resized_crop takes two shares of the area, such as (0.3, 1.0)")


@dataclass(frozen=True)
class Batch:
    """B clips of T frames. `frames[index]` is the plain [B, T, H, W, 3] tensor.

    Attributes:
        frames: uint8 [U, H, W, 3]: each distinct (source, frame, augmentation) once.
        index: int64 [B, T] into `frames`.
        video: int64 [B]: the position of each clip's source.
        frame: int64 [B]: the number of each clip's anchor, by default its last frame.
        labels: For each target, an array with one row per clip.
        origin: int64 [U, 2]: the source, and the position in it, of each distinct frame.
        transform: float32 [B, 3, 3]: takes (x, y, 1) in the upright recording to the clip, through
            crop, scaling and augmentation. The first pixel reaches from 0 to 1. Labels are not
            moved: apply it to boxes and masks.
    """

    frames: NDArray[np.uint8]
    index: NDArray[np.int64]
    video: NDArray[np.int64]
    frame: NDArray[np.int64]
    labels: dict[str, NDArray[Any]]
    origin: NDArray[np.int64]
    transform: NDArray[np.float32]


def _as_labels(given: Labels | Mapping[str, Any], source: Frames) -> Labels:
    if isinstance(given, Labels):
        return given
    if not isinstance(given, Mapping):
        raise TypeError(f'labels needs names, such as {{"kind": {given!r:.20}}} for each source')
    # Asking for a lazy video's numbers would open it.
    is_whole = "triplets" not in given and all(np.ndim(rows) == 0 for rows in given.values())
    return Labels(**{"numbers": None if is_whole else source.numbers, **given})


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

    Raises:
        LoaderError: A clip's anchor is missing, or a triplet id is outside the ontology.
            While iterating: a frame cannot be decoded.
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
    ) -> None:
        if isinstance(sources, Frames) or not all(isinstance(s, Frames) for s in sources):
            raise TypeError("sources must be a list of what open_frames returns")
        for name, given in (("labels", labels), ("ends", ends), ("weights", weights)):
            if given is not None and len(given) != len(sources):
                raise ValueError(f"{name} needs one entry for each of the {len(sources)} sources")
        if anchor not in ANCHORS:
            raise ValueError(f'anchor must be "end", "centre" or "start", not {anchor!r}')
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
        }
        self._layout = self._labels[0]._layout() if self._labels else {}
        self._epoch = self._step = self._skip = 0
        self._native = self._build()

    def __len__(self) -> int:
        """Return the number of batches in an epoch on this rank."""
        return self._native.steps()

    def __iter__(self) -> Iterator[Batch]:
        # A caller that takes exactly len(self) batches never sees the pass end.
        if not self._skip and 0 < self._step == len(self):
            self._epoch += 1
        self._step, self._skip = self._skip, 0
        return self._pass(self._native.batches(self._epoch, self._step))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, from its start or from a position just loaded in it."""
        if not (self._skip and epoch == self._epoch):
            self.load_state_dict({"epoch": epoch, "step": 0})

    def state_dict(self) -> dict[str, int]:
        """Return the epoch, and how many of its batches have been handed out."""
        order = {"order": self._order()} if self._step else {}
        return {"epoch": self._epoch, "step": self._step} | order

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass continue from where `state_dict` was called."""
        if state["epoch"] < 0 or not 0 <= state["step"] <= len(self):
            raise ValueError(f"{dict(state)} is no position in epochs of {len(self)} batches")
        if state.get("order", self._order()) != self._order():
            raise ValueError(
                "this position is in another order of clips: the sources, the seed or batch_size x "
                "world_size have changed. To start its epoch again, call set_epoch"
            )
        self._epoch = state["epoch"]
        self._step = self._skip = state["step"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._native = self._build()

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
        return native.Loader(inputs, self._settings)

    def _pass(self, batches: native.Batches) -> Iterator[Batch]:
        for raw in batches:
            clips = len(raw["video"])
            self._step += 1
            yield Batch(
                frames=raw["frames"].reshape(-1, *self._sources[0].size, 3),
                index=raw["index"].reshape(clips, -1),
                video=raw["video"],
                frame=raw["frame"],
                labels={
                    name: raw["labels"][name].view(dtype).reshape(clips, *shape)
                    for name, (dtype, shape) in self._layout.items()
                },
                origin=raw["origin"].reshape(-1, 2),
                transform=raw["transform"].reshape(-1, 3, 3),
            )
        self._epoch, self._step = self._epoch + 1, 0
