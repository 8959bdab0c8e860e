"""The revisions at which a run has pinned what it downloads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_PINNED: ContextVar[dict[str, str]] = ContextVar("pinned")


@contextmanager
def pinning(revisions: Mapping[str, str]) -> Iterator[None]:
    """Have models load these revisions, whatever their repositories hold by then."""
    token = _PINNED.set({**_PINNED.get({}), **revisions})
    try:
        yield
    finally:
        _PINNED.reset(token)


def pin(name: str, revision: str) -> None:
    """Keep to this revision until the present `pinning` ends. Outside one, this does nothing."""
    _PINNED.get({}).setdefault(name, revision)


def pinned(name: str) -> str | None:
    return _PINNED.get({}).get(name)


def pinned_revisions() -> list[str]:
    """Return those of the published weights. A trained model, `hf://NAME`, is not one of them."""
    return sorted(at for name, at in _PINNED.get({}).items() if not name.startswith("hf://"))
