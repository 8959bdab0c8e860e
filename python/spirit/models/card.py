"""What a weights file says about itself: enough to build its model on another machine."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from spirit.config.plugins import is_code
from spirit.config.plugins.trust import locate, require_trust
from spirit.config.schema import Amount, Count, Crop, Lookback, Side, TaskName, Whole
from spirit.data.features.files import FeatureForm
from spirit.data.labels.classes import from_lists
from spirit.data.labels.course import Course
from spirit.data.lineage import ModelLineage
from spirit.data.records import Classes, Clock
from spirit.errors import InputError, first_line
from spirit.models.migrations import migrate_card
from spirit.storage.files import check_format
from spirit.storage.lfs import refuse_lfs_pointer

FORMAT, VERSION = "spirit-weights", 4


class Architecture(BaseModel):
    """A backbone, in terms that need no download."""

    library: Literal["timm", "transformers", "video", "custom", "features"]
    name: str
    options: dict[str, Any]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class Parts(BaseModel):
    """The keys of a config's `[model]` that this model was made with."""

    backbone: str
    pretrained: bool
    backbone_options: dict[str, Any]
    frozen_blocks: Whole | Literal["all"]
    head: str
    head_options: dict[str, Any]


class SequenceCard(BaseModel):
    """The sequence model of one track."""

    model: str
    options: dict[str, Any] = {}
    # Whether a prediction depends on earlier frames alone.
    causal: bool = True
    # Whether it can also go by those alone, though its predictions do not.
    streams: bool = False
    # Of its training videos, where a sample has one class.
    course: Course | None = None
    # Whether it is a hidden Markov model in the form of version 3 or earlier.
    is_version_3: bool = False


class Card(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    task: TaskName
    # The tracks that it predicts besides its task's.
    further: list[str] = []
    class_lists: dict[str, Any]
    model: Parts
    architecture: Architecture
    # Set if it reads the user's features, and no frames.
    features: FeatureForm | None = None
    text_width: Count | None = None
    size: tuple[Side, Side]
    crop: Crop = "none"
    tolerance: Amount = 0
    label_fps: Count = 1
    fps: Count
    clip_len: Count
    stride: Count
    lookback: Lookback = []
    # The sequence model of the first track, and those of the further tracks that have one.
    sequence: SequenceCard | None = None
    further_sequences: dict[str, SequenceCard] = {}
    # False for a user's head that was found to read the later frames of its batch.
    head_is_causal: bool = True
    head_is_trained: bool = True
    # Whether `precision = "auto"` may run its frozen backbone in bf16 on a CPU. A model that was
    # trained with "fp32", or stored in version 3 or earlier, keeps its exact scores instead.
    allows_bf16: bool = False
    # The training set's frame numbering: its rate as a fraction, and its first number.
    numbering: tuple[Count, Count, int] = (1, 1, 0)
    # Training frames per class, of the first track and of each further one.
    train_counts: list[int] = []
    further_counts: dict[str, list[int]] = {}
    # The recordings that each part has learnt from. Weights before version 4 do not say.
    lineage: ModelLineage | None = None

    @cached_property
    def classes(self) -> Classes:
        return from_lists(self.class_lists, "the weights' class lists")

    @property
    def clock(self) -> Clock:
        return Clock(Fraction(*self.numbering[:2]), self.numbering[2])

    @property
    def sequences(self) -> list[SequenceCard]:
        return [one for one in (self.sequence, *self.further_sequences.values()) if one]

    def sequence_of(self, track: str) -> SequenceCard | None:
        return self.further_sequences.get(track) if track in self.further else self.sequence

    def counts_of(self, track: str) -> list[int]:
        """Return a track's training frames per class, or none if the weights do not say."""
        return self.further_counts.get(track, []) if track in self.further else self.train_counts

    def course_of(self, track: str) -> Course | None:
        sequence = self.sequence_of(track)
        return sequence.course if sequence else None

    def mode_of(self, track: str) -> Literal["online", "offline"]:
        """Say whether a track's predictions depend on earlier frames alone."""
        sequence = self.sequence_of(track)
        is_causal = self.head_is_causal and (sequence is None or sequence.causal)
        return "online" if is_causal else "offline"

    @property
    def online(self) -> bool:
        """Whether every track's predictions depend on earlier frames alone."""
        return self.head_is_causal and all(sequence.causal for sequence in self.sequences)

    @property
    def samples_per_label(self) -> int:
        return self.fps // self.label_fps

    @property
    def offsets(self) -> list[int]:
        """How many samples before a clip's end each of its T frames lies, earliest first."""
        even = range(0, self.clip_len * self.stride, self.stride)
        return sorted([*even, *(seconds * self.fps for seconds in self.lookback)], reverse=True)

    def require_input(self, source: object, is_features: bool = False) -> None:
        """Refuse frames for a model of features, and the reverse."""
        if self.features and not is_features:
            raise InputError(
                f"{source}: the model was trained on data.features, so it cannot read frames. It "
                "takes .npy or .npz files of the same features, in `spirit predict` and `eval`"
            )
        if is_features and not self.features:
            raise InputError(f"{source}: the model reads recordings, and not files of features")

    def require_streaming(self, run: object) -> None:
        """Refuse a model that cannot predict a frame at a time."""
        for sequence in self.sequences:
            if not (sequence.causal or sequence.streams):
                raise InputError(
                    f"{run}: its sequence model, {sequence.model}, needs the whole video, so it "
                    "cannot run a frame at a time. Train with a causal sequence.model, such as "
                    "unigru"
                )

    @property
    def code_names(self) -> list[str]:
        names: dict[str, str] = {}
        self.with_code(lambda name: names.setdefault(name, name))
        return list(filter(is_code, names))

    def with_code(self, rename: Callable[[str], str]) -> Card:
        """Return a copy in which each name that could be a user's code is renamed."""
        card = self.model_copy(deep=True)
        card.task = rename(card.task)
        card.model.head = rename(card.model.head)
        card.model.backbone = rename(card.model.backbone)
        card.architecture.name = rename(card.architecture.name)
        for sequence in card.sequences:
            sequence.model = rename(sequence.model)
        return card


def joint_card(cards: Sequence[Card]) -> Card:
    """Describe an ensemble by its first member. A track is offline if it is so in any member."""
    joint = cards[0].model_copy(deep=True)
    for card in cards:
        joint.head_is_causal &= card.head_is_causal
        if card.sequence and not card.sequence.causal:
            joint.sequence = card.sequence
        for track, sequence in card.further_sequences.items():
            if not sequence.causal:
                joint.further_sequences[track] = sequence
    return joint


def read_card(path: Path) -> Card:
    """Read a card as data. To build its model, use `open_card`."""
    refuse_lfs_pointer(path)
    try:
        with safe_open(path, "numpy") as file:
            stored = json.loads((file.metadata() or {}).get("spirit", "{}"))
    except (SafetensorError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not a readable weights file: {first_line(error)}") from None
    check_format(path, stored if isinstance(stored, dict) else {}, FORMAT, VERSION)
    try:
        return Card.model_validate(migrate_card(stored))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: is damaged at {fault['loc']}: {fault['msg']}") from None


def open_card(path: Path) -> Card:
    """Read a card whose code can then be imported, or refuse it if that code is not trusted."""
    return open_cards([path])[0]


def open_cards(paths: Sequence[Path]) -> list[Card]:
    """Open several models' cards. One refusal names the code of them all."""
    cards = [read_card(path) for path in paths]
    require_trust(
        (name, path) for card, path in zip(cards, paths, strict=True) for name in card.code_names
    )
    return [
        card.with_code(partial(locate, stored_in=path))
        for card, path in zip(cards, paths, strict=True)
    ]
