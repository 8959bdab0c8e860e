"""How to get what a dataset lacks. No benchmark may be shipped, and most must be requested."""

from __future__ import annotations

import shlex
from pathlib import Path

from spirit.config.plugins.registries import READERS
from spirit.errors import Prerequisite

_CAMMA = "https://github.com/CAMMA-public"
_TRIPLETS = "`spirit train demo` draws a small dataset of triplets"
_OPEN_TRIPLETS = f"LLS48 (`spirit train lls48`) is a plain download, and {_TRIPLETS}"
_PHASES = "`spirit train demo-phases` draws a small dataset of phases"
_OPEN_PHASES = f"Cataract-101 (`spirit train cataract101`) is a plain download, and {_PHASES}"

# For each format: how to get its dataset, and what needs no permission.
ORIGINS = {
    "multibypass": (
        f"see {_CAMMA}/multibypass-4c-t40. Until it is public, entrants of the "
        "MultiBypassTriplets2026 challenge get it from the organisers",
        _OPEN_TRIPLETS,
    ),
    "cholect50": (f"request CholecT50 at {_CAMMA}/cholect50", _OPEN_TRIPLETS),
    "cholect45": (f"request CholecT45 at {_CAMMA}/cholect45", _OPEN_TRIPLETS),
    "lls48": (
        "download the 26 ZIP files at https://github.com/yongyong98/CurConMix-TMI/releases/tag/"
        "lls48-v1.0.0 (26 GB, for non-commercial use), and extract them all into one folder",
        _TRIPLETS,
    ),
    "cholec80": (f"Cholec80 is at {_CAMMA}/TF-Cholec80", _OPEN_PHASES),
    "multibypass140": (f"MultiBypass140 is at {_CAMMA}/MultiBypass140", _OPEN_PHASES),
    "cataract101": ("Cataract-101 is at https://ftp.itec.aau.at/datasets/ovid/cat-101/", _PHASES),
}


def missing_dataset(root: Path | None, format: str, cause: str = "no such folder") -> Prerequisite:
    """Say what the folder should hold, where that comes from, and what to try meanwhile."""
    layout = READERS.find(format).layout
    fault = f"{root}: {cause}. It should hold {layout}."
    if root is None:
        fault = f"data.root is not set. It must name a folder that holds {layout}."
    origin, stand_in = ORIGINS.get(format, ("", "`spirit train demo` draws a small dataset"))
    cures = [
        *([f"To get it: {origin}"] if origin else []),
        "Put the dataset there, or name its folder (in a config: --set data.root=FOLDER)",
        f"Without it: {stand_in}",
    ]
    if root and root.exists() and format != "table":
        cures.insert(
            -1, "For your own videos and labels: --set data.format=table, or `spirit init`"
        )
    return Prerequisite(str(root), fault, tuple(cures))


def missing_labels(root: Path) -> Prerequisite:
    """Say how a folder of recordings gets its first labels."""
    cures = (
        how_to_label(root),
        "Or put a spreadsheet with the header video,start,end,phase in that folder.",
    )
    return Prerequisite(str(root), f"{root}: has recordings, but no labels yet.", cures)


def how_to_label(root: Path) -> str:
    command = f"spirit label {shlex.quote(str(root))} --classes phases.txt --out labelling"
    return f"To label videos in your browser, list the phases in phases.txt, and run: {command}"
