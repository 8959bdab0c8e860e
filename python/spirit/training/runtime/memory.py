"""How much memory a run can still have, so that it is refused before it is killed."""

from __future__ import annotations

import resource
from pathlib import Path

import psutil
import torch

from spirit.training.runtime.devices import Device


def available_bytes(device: Device) -> int:
    """Return the GPU's free memory, or the least that the machine, `ulimit` and cgroups leave."""
    if device.is_cuda:
        return torch.cuda.mem_get_info(device.place)[0]
    used = psutil.Process().memory_info()
    left = [psutil.virtual_memory().available, *(cap - used.rss for cap in _cgroup_caps())]
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
        if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(cap - taken)
    return max(min(left), 0)


def _cgroup_caps() -> list[int]:
    """Containers and SLURM set these, on this process's group or on one above it."""
    caps, listing = [], Path("/proc/self/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            file = Path("/sys/fs/cgroup", controllers, folder.relative_to("/"), name)
            if file.is_file() and (cap := file.read_text().strip()).isdigit():
                caps.append(int(cap))
    return caps
