"""Training one module in several processes."""

from __future__ import annotations

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from spirit.errors import log, some
from spirit.training.runtime.machine import Machine


def replicate(module: nn.Module, machine: Machine) -> nn.Module:
    """Return what a training pass calls: the module, wrapped if other processes train it too."""
    if machine.processes.count == 1:
        return module
    if machine.device.is_cuda:
        synchronise_batch_norm(module)
    # Another process may still be packing or downloading, for longer than NCCL would wait.
    machine.processes.meet()
    return DistributedDataParallel(module, gradient_as_bucket_view=True)


def synchronise_batch_norm(module: nn.Module) -> None:
    """Make BatchNorm layers take their statistics over all GPUs' batches.

    torch's converter replaces every subclass by a bare norm, and so drops what the subclass adds,
    such as the activation in timm's `BatchNormAct2d`. Here only known classes are converted.
    """
    if not any(isinstance(layer, _BatchNorm) for layer in module.modules()):
        return
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    known = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, BatchNormAct2d)
    unknown = set()
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if type(layer) in known:
                setattr(parent, name, convert_sync_batchnorm(layer).train(layer.training))
            elif isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm):
                unknown.add(type(layer).__name__)
    if unknown:
        log.warning("%s: takes its statistics on each GPU apart", some(sorted(unknown)))
