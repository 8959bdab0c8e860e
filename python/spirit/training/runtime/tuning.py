"""Settings that change a model's speed and memory, and not its result."""

from __future__ import annotations

from spirit.errors import log
from spirit.models.losses.base import Loss
from spirit.models.losses.cross_entropy import SumOverLevels
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.compiling import compile_blocks, compile_head, compile_modules
from spirit.training.runtime.devices import compile_fault
from spirit.training.runtime.machine import Machine


def tune(model: Recogniser, machine: Machine) -> None:
    """Apply the settings that trade memory and start-up time for speed."""
    if machine.runtime.checkpoint_activations:
        model.backbone.checkpoint_activations()
    if not _wants_compiling(machine):
        return
    if fault := compile_fault(machine.device.place):
        log.info("Training without torch.compile, and so more slowly: %s", fault)
        return
    compile_blocks(model.backbone)
    compile_head(model.head)


def tune_loss(loss: Loss, machine: Machine) -> None:
    """Compile a built-in loss along with the model. A user's own loss is left as it is."""
    can_compile = _wants_compiling(machine) and not compile_fault(machine.device.place)
    if can_compile and isinstance(loss, SumOverLevels):
        compile_modules([loss])


def _wants_compiling(machine: Machine) -> bool:
    setting = machine.runtime.compile
    return machine.device.is_cuda if setting is None else setting
