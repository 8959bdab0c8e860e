"""What a bug report needs to say about the machine."""

from __future__ import annotations

import platform
import shutil
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from spirit.data.sources.stores import free_bytes
from spirit.storage.cache import cache_folder
from spirit.training.runtime import nvidia
from spirit.training.runtime.devices import gpu_fault

PACKAGES = ("torch", "torchvision", "triton", "timm", "transformers", "numpy")


def gather_facts() -> dict[str, Any]:
    fault = gpu_fault()
    count = torch.cuda.device_count() if not fault and torch.cuda.is_available() else 0
    folder = cache_folder()
    used = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": {name: _version(name) for name in PACKAGES} | {"torch": torch.__version__},
        "cuda": torch.version.cuda,
        "driver": nvidia.find_cards().driver,
        "gpus": [_gpu(index) for index in range(count)],
        "gpu_fault": fault,
        "missing_for_compile": _missing_for_compile(),
        "cache": {
            "folder": str(folder),
            "used_gb": used / 1e9,
            "free_gb": free_bytes(folder / "x") / 1e9,
        },
    }


def as_lines(facts: dict[str, Any]) -> list[str]:
    lines = [
        f"Python: {facts['python']} on {facts['platform']}",
        f"torch: {facts['packages']['torch']}, built for CUDA {facts['cuda'] or 'none'}",
    ]
    for index, gpu in enumerate(facts["gpus"]):
        lines.append(f"GPU {index}: {gpu['name']}, {gpu['gib']:.0f} GiB, {gpu['precision']}")
    if facts["gpu_fault"]:
        lines.append(f"GPU: unusable: {facts['gpu_fault']}")
    elif not facts["gpus"]:
        lines.append("GPU: none that torch can use; models run on the CPU")
    if facts["driver"]:
        lines.append(f"Driver: {facts['driver']}")
    if missing := facts["missing_for_compile"]:
        lines.append(
            f"torch.compile: lacks {' and '.join(missing)}; "
            "`sudo apt install build-essential python3-dev`"
        )
    cache = facts["cache"]
    space = f"{cache['used_gb']:.3g} GB used, {cache['free_gb']:.3g} GB free"
    return [*lines, f"Cache: {cache['folder']}, {space}"]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _gpu(index: int) -> dict[str, Any]:
    gpu = torch.cuda.get_device_properties(index)
    return {
        "name": gpu.name,
        "capability": f"{gpu.major}.{gpu.minor}",
        "gib": gpu.total_memory / 2**30,
        "precision": "bf16" if gpu.major >= 8 else "fp32",
    }


def _missing_for_compile() -> list[str]:
    present = {
        "a C compiler": shutil.which("gcc") or shutil.which("clang"),
        "Python.h": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    return [name for name, found in present.items() if not found]
