"""The machine's NVIDIA cards, as the driver and the kernel list them. This needs no torch."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from spirit.errors import first_line

PCI_DEVICES = Path("/sys/bus/pci/devices")
_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
# nvidia-smi's exit status where the driver works, but this job or container was given no card.
_NO_DEVICES = 6


@dataclass(frozen=True)
class Cards:
    """What `nvidia-smi` says.

    Attributes:
        driver: Its version, if it lists a card.
        fault: Why the driver cannot be asked, if the machine has a card all the same.
    """

    names: tuple[str, ...] = ()
    driver: str | None = None
    fault: str | None = None


def are_hidden() -> bool:
    """Whether the user has told CUDA to show no card."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")


def find_cards() -> Cards:
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        fault = "nvidia-smi is not installed"
    except (OSError, subprocess.TimeoutExpired) as error:
        fault = first_line(error)
    else:
        rows = [line.rsplit(", ", 1) for line in done.stdout.splitlines() if ", " in line]
        if done.returncode == 0 and rows:
            return Cards(tuple(name for name, _ in rows), rows[0][1])
        if done.returncode in (0, _NO_DEVICES):
            return Cards()
        fault = (done.stdout + done.stderr).strip().partition("\n")[0] or "nvidia-smi failed"
    return Cards(fault=fault) if _is_on_the_bus() else Cards()


def _is_on_the_bus() -> bool:
    return any(
        vendor.read_text().strip() == _VENDOR
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
