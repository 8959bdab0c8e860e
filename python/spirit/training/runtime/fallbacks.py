"""The tuned paths that have failed in this process, which then goes on without them."""

from __future__ import annotations

from spirit.errors import first_line, log

COMPILE = "torch.compile"
GRAPHS = "CUDA graphs"

# Each path that failed, and its first cause.
failures: dict[str, str] = {}


def give_up(path: str, error: BaseException) -> None:
    """Record that a path has failed, and say so the first time."""
    if path not in failures:
        # torch wraps a compiler's error in one that names only the backend.
        failures[path] = first_line(getattr(error, "inner_exception", None) or error)
        log.warning(
            "Going on without %s, and so more slowly: %s. See `spirit doctor --run`",
            path,
            failures[path],
        )
