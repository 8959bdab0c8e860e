"""Adaptive distillation: a student learns from the labels and from a fixed teacher."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from spirit.config.schema import DISTILLATION_WEIGHTS, Config
from spirit.datasets.sampling import Recording
from spirit.devices import Tensors
from spirit.losses.distillation import disagreement, sample_weights, teacher_error
from spirit.machine import Machine
from spirit.models.recogniser import Recogniser
from spirit.training.objective import Pass, StageContext
from spirit.training.supervised import Supervised
from spirit.training.tuning import tune


def same_frozen_part(student: Recogniser, teacher: Recogniser) -> bool:
    """Whether both models' `frozen` give the same result."""
    a, b = student.backbone, teacher.backbone
    if a.architecture != b.architecture or a.frozen_blocks != b.frozen_blocks:
        return False
    if student.tokeniser.form != teacher.tokeniser.form:
        return False
    buffers = list(zip(a.buffers(), b.buffers(), strict=True)) if a.wholly_frozen else []
    return all(torch.equal(p, q) for p, q in (*_frozen_pairs(student, teacher), *buffers))


def _frozen_pairs(student: Recogniser, teacher: Recogniser) -> list[tuple[Tensor, Tensor]]:
    pairs = zip(student.backbone.parameters(), teacher.backbone.parameters(), strict=True)
    return [(p, q) for p, q in pairs if not p.requires_grad]


class Distillation(Supervised):
    """Sections 4.6 and 4.7, over the levels that both models predict and whose classes overlap."""

    sections = ("distill",)
    teacher_counts = range(1, 2)
    teachers_share_clips = True

    def __init__(
        self,
        student: Recogniser,
        teacher: Recogniser,
        train: Sequence[Recording],
        val: Sequence[Recording],
        config: Config,
        machine: Machine,
    ) -> None:
        self.teacher = teacher.eval()
        self.shares_frozen = same_frozen_part(student, teacher)
        if self.shares_frozen:
            for kept, duplicate in _frozen_pairs(student, teacher):
                duplicate.data = kept.data
        super().__init__(student, train, val, config, machine, needs_frames=not self.shares_frozen)
        self.distill = config.distill
        self.levels = [
            level
            for level in student.head.outputs
            if level in teacher.head.outputs and level not in student.task.exclusive
        ]
        omegas = DISTILLATION_WEIGHTS | {str(h): w for h, w in self.distill.head_weights.items()}
        self.omegas = torch.tensor(
            [omegas.get(level, 1) for level in self.levels], device=machine.device.place
        )

    @classmethod
    def for_stage(cls, stage: StageContext) -> Distillation:
        (teacher,) = stage.teachers
        train, val = stage.corpus.recordings("train"), stage.corpus.recordings("val")
        objective = cls(stage.model, teacher, train, val, stage.config, stage.machine)
        tune(teacher, stage.machine)
        return objective

    def passes(self, net: nn.Module, parts: Sequence[Tensors]) -> list[Pass]:
        device, hidden, teacher_logits = self.machine.device, [], []
        parts = [self.softened(part) for part in parts]
        with torch.no_grad(), device.autocast():
            for part in parts:
                hidden.append(self.hidden(part))
                seen = hidden[-1] if self.shares_frozen else self.teacher.frozen(part["frames"])
                outputs = self.teacher(seen, part["index"])
                teacher_logits.append({level: outputs[level].float() for level in self.levels})
        errors = torch.cat(list(map(teacher_error, teacher_logits, parts)))

        def run_student(model: nn.Module, k: int) -> tuple[Tensors, Tensor]:
            with device.autocast():
                outputs = model(hidden[k], parts[k]["index"])
            return outputs, disagreement(outputs, teacher_logits[k], self.distill.temperature)

        part_weights = None
        if len(parts) > 1:
            # The weights need the whole batch's disagreements before the first part goes backward.
            # The random state is put back, so that the real passes drop out what these did.
            with torch.no_grad(), torch.random.fork_rng([device.place] if device.is_cuda else []):
                first = [run_student(self.module, k)[1] for k in range(len(parts))]
            part_weights = self._weights(torch.cat(first), errors).chunk(len(parts))

        def run(k: int) -> Tensor:
            outputs, disagreements = run_student(net, k)
            if part_weights:
                weights = part_weights[k]
            else:
                weights = self._weights(disagreements.detach(), errors)
            distilled = ((weights * disagreements).sum(dim=0) * self.omegas).sum()  # Eq. 32
            scale = self.distill.weight * self.machine.processes.count
            return self.loss(outputs, parts[k]) + scale * distilled  # Eq. 33

        return [partial(run, k) for k in range(len(parts))]

    def _weights(self, disagreements: Tensor, errors: Tensor) -> Tensor:
        """Return this process's rows of the global batch's weights."""
        processes = self.machine.processes
        everyone = processes.gather_rows(torch.stack([disagreements, errors], dim=1))
        weights = sample_weights(everyone[:, 0], everyone[:, 1], self.distill)
        return weights.chunk(processes.count)[processes.rank]
