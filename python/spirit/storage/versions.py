"""The installed packages: the versions that can change a result, and the optional ones."""

from __future__ import annotations

import contextlib
import platform
import shlex
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec

from spirit.errors import MissingPrerequisites, Prerequisite

_PACKAGES = ("spirit-surgical", "torch", "torchvision", "timm", "transformers", "numpy", "scipy")
# The extras of pyproject.toml. Each package is imported under its own name.
EXTRAS = {
    "onnx": {"onnx": "1.17", "onnxruntime": "1.20", "onnxscript": "0.5"},
    "pytorchvideo": {"pytorchvideo": "0.1.5"},
    "tensorboard": {"tensorboard": "2.16.2"},
}


def package_versions() -> dict[str, str]:
    """Name the version of each that is installed, and Python's. It imports none of them."""
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions | {"python": platform.python_version()}


def missing_extra(extra: str, purpose: str) -> Prerequisite | None:
    """Return the command that installs an extra into this environment, unless it is there.

    The command names the packages themselves, since SPIRIT is not on PyPI.
    """
    packages = EXTRAS[extra]
    if all(map(find_spec, packages)):
        return None
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        install = f"{python} -m pip install"
    elif shutil.which("uv"):
        install = f"uv pip install --python {python}"
    else:
        install = f"{python} -m ensurepip && {python} -m pip install"
    wanted = shlex.join(f"{name}>={version}" for name, version in packages.items())
    return Prerequisite(
        extra, f"{purpose} needs {', '.join(packages)}.", (f"Run: {install} {wanted}",)
    )


def require_extra(extra: str, purpose: str) -> None:
    if prerequisite := missing_extra(extra, purpose):
        raise MissingPrerequisites(prerequisite)
