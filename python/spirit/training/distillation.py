"""Stage 2 for triplets: a student learns from the labels and from a fixed teacher."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from spirit.config.schema import DISTILLATION_WEIGHTS, Config
from spirit.datasets.sampling import Recording
from spirit.devices import Tensors
from spirit.loader._labels import LEVELS
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training import losses
from spirit.training.objective import Pass
from spirit.training.supervised import Supervised


def share_frozen(student: Recogniser, teacher: Recogniser) -> bool:
    """If both models' frozen parts are the same, keep one copy of them, and say so."""
    a, b = student.backbone, teacher.backbone
    if (a.architecture, a.frozen_blocks, student.grid) != (
        b.architecture,
        b.frozen_blocks,
        teacher.grid,
    ):
        return False
    pairs = [
        (p, q) for p, q in zip(a.parameters(), b.parameters(), strict=True) if not p.requires_grad
    ]
    buffers = list(zip(a.buffers(), b.buffers(), strict=True)) if a.wholly_frozen else []
    if not all(torch.equal(p, q) for p, q in (*pairs, *buffers)):
        return False
    for p, q in pairs:
        q.data = p.data
    return True


class Distillation(Supervised):
    def __init__(
        self,
        student: Recogniser,
        teacher: Recogniser,
        train: Sequence[Recording],
        val: Sequence[Recording],
        config: Config,
        machine: Machine,
    ) -> None:
        self.teacher, self.shared = teacher.eval(), share_frozen(student, teacher)
        super().__init__(student, train, val, config, machine, needs_frames=not self.shared)
        self.distill = config.distill
        omegas = DISTILLATION_WEIGHTS | {str(h): w for h, w in self.distill.head_weights.items()}
        self.omegas = torch.tensor([omegas[level] for level in LEVELS], device=machine.device.place)

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        device, hidden, taught = self.machine.device, [], []
        with torch.no_grad(), device.autocast():
            for part in parts:
                hidden.append(self.hidden(part))
                seen = hidden[-1] if self.shared else self.teacher.frozen(part["frames"])
                taught.append(self.teacher(seen, part["index"]))
        errors = torch.cat(list(map(losses.teacher_error, taught, parts)))

        def student(model: nn.Module, k: int) -> tuple[Tensors, Tensor]:
            with device.autocast():
                logits = model(hidden[k], parts[k]["index"])
            return logits, losses.disagreement(logits, taught[k], self.distill.temperature)

        ahead = None
        if len(parts) > 1:
            # The weights need the whole batch's disagreements before the first part goes backward.
            # The random state is put back, so that the real passes drop out what these did.
            with torch.no_grad(), torch.random.fork_rng([device.place] * device.is_cuda):
                first = [student(self.module, k)[1] for k in range(len(parts))]
            ahead = self._weights(torch.cat(first), errors).chunk(len(parts))

        def run(k: int) -> Tensor:
            logits, disagreements = student(net, k)
            weights = ahead[k] if ahead else self._weights(disagreements.detach(), errors)
            distilled = ((weights * disagreements).sum(dim=0) * self.omegas).sum()  # Eq. 32
            scale = self.distill.weight * self.machine.processes.count
            return self.loss(logits, parts[k]) + scale * distilled  # Eq. 33

        return [partial(run, k) for k in range(len(parts))]

    def _weights(self, disagreements: Tensor, errors: Tensor) -> Tensor:
        """Return this process's rows of the global batch's weights."""
        processes = self.machine.processes
        everyone = processes.gather_rows(torch.stack([disagreements, errors], dim=1))
        weights = losses.sample_weights(everyone[:, 0], everyone[:, 1], self.distill)
        return weights.chunk(processes.count)[processes.rank]
