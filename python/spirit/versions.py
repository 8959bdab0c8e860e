"""The versions of the packages that can change a result."""

from __future__ import annotations

import contextlib
import platform
from importlib import metadata

_PACKAGES = ("spirit-surgical", "torch", "torchvision", "timm", "transformers", "numpy", "scipy")


def package_versions() -> dict[str, str]:
    """Name the version of each that is installed, and Python's. It imports none of them."""
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions | {"python": platform.python_version()}
