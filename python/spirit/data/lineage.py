"""Which recordings a model has learnt from. Weights, feature files and predictions carry this."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Lineage:
    """Recordings by their `content_id`, which is the same under any name and tells no name.

    Attributes:
        trained_on: Those that it, or any model that it descends from, was trained on.
        selected_on: Those whose score chose an epoch of any of these models.
    """

    trained_on: tuple[str, ...] = ()
    selected_on: tuple[str, ...] = ()

    @classmethod
    def of(cls, trained_on: Iterable[str] = (), selected_on: Iterable[str] = ()) -> Lineage:
        return cls(tuple(sorted(set(trained_on))), tuple(sorted(set(selected_on))))

    @classmethod
    def joined(cls, lineages: Iterable[Lineage]) -> Lineage:
        trained_on: set[str] = set()
        selected_on: set[str] = set()
        for lineage in lineages:
            trained_on.update(lineage.trained_on)
            selected_on.update(lineage.selected_on)
        return cls.of(trained_on, selected_on)

    def __or__(self, other: Lineage) -> Lineage:
        return Lineage.joined([self, other])

    def including(self, alias: str, original: str) -> Lineage:
        """Return a lineage in which `alias` counts wherever `original` does."""
        found = self.only([original])
        return self | Lineage.of(
            [alias] if found.trained_on else [], [alias] if found.selected_on else []
        )

    def only(self, ids: Collection[str]) -> Lineage:
        return Lineage.of(set(ids) & set(self.trained_on), set(ids) & set(self.selected_on))

    def among(self, recordings: Mapping[str, Collection[str]]) -> Seen:
        """Take the ids by which each named recording is known, and say which are in here."""
        trained_on, selected_on = set(self.trained_on), set(self.selected_on)
        return Seen(
            sorted(name for name, ids in recordings.items() if trained_on.intersection(ids)),
            sorted(name for name, ids in recordings.items() if selected_on.intersection(ids)),
        )


@dataclass(frozen=True)
class Seen:
    """The names of the videos that a model was trained on, and of those that it was selected on."""

    trained_on: list[str] = field(default_factory=list)
    selected_on: list[str] = field(default_factory=list)

    def __or__(self, other: Seen) -> Seen:
        return Seen(
            sorted({*self.trained_on, *other.trained_on}),
            sorted({*self.selected_on, *other.selected_on}),
        )


@dataclass(frozen=True)
class ModelLineage:
    """The lineage of each part of a model, since a later model may take over only some parts.

    A frozen backbone has learnt from none of the videos that its head was trained on.
    """

    backbone: Lineage = Lineage()
    head: Lineage = Lineage()
    sequence: Lineage = Lineage()

    @property
    def whole(self) -> Lineage:
        return self.backbone | self.head | self.sequence
