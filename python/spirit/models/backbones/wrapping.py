"""Wrapping a method of one module, without changing its keys or making a reference cycle."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch import nn

Function = Callable[..., Any]


def wrap_method(module: nn.Module, name: str, wrapper: Function) -> None:
    """Make `module.name(...)` call `wrapper(method, module, ...)`, where `method` is unbound.

    The module moves to a subclass. A bound method that was stored on it would refer back to it,
    and keep its weights on the GPU until Python's collector happened to run.
    """
    kind: type = type(module)
    module.__class__ = _subclass(kind, name, wrapper)


@cache
def _subclass(kind: type, name: str, wrapper: Function) -> type:
    """Like blocks get the same class, and so share their compiled code."""
    method = getattr(kind, name)

    @wraps(method)
    def wrapped(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return wrapper(method, self, *args, **kwargs)

    return type(kind.__name__, (kind,), {name: wrapped, "__module__": kind.__module__})
