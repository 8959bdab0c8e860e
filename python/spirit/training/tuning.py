"""Settings that change a model's speed and memory, and not its result."""

from __future__ import annotations

from spirit.models.backbones.compiling import compile_blocks
from spirit.models.recogniser import Recogniser
from spirit.training.runtime.machine import Machine


def tune(model: Recogniser, machine: Machine) -> None:
    """Apply the settings that trade memory and start-up time for speed."""
    runtime = machine.runtime
    if runtime.checkpoint_activations:
        model.backbone.checkpoint_activations()
    compiles = machine.device.is_cuda if runtime.compile is None else runtime.compile
    if compiles:
        compile_blocks(model.backbone)
