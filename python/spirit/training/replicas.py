"""Training one module in several processes."""

from __future__ import annotations

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from spirit.machine import Machine


def replicate(module: nn.Module, machine: Machine) -> nn.Module:
    """Return what a training pass calls: the module, wrapped if other processes train it too."""
    if machine.processes.count == 1:
        return module
    if machine.device.is_cuda:
        nn.SyncBatchNorm.convert_sync_batchnorm(module)
    return DistributedDataParallel(module, gradient_as_bucket_view=True)
