"""Adaptive distillation: a student learns from the labels and from a fixed teacher."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from spirit.config.schema import Config
from spirit.errors import InputError
from spirit.evaluation.tasks import task_named
from spirit.models.losses.distillation import disagreement, sample_weights, teacher_error
from spirit.models.recogniser import Recogniser
from spirit.training.objectives.base import Pass, StageContext
from spirit.training.objectives.supervised import Supervised
from spirit.training.runtime.devices import Tensors
from spirit.training.runtime.tuning import tune

LEVEL_WEIGHTS = {"i": 0.2, "v": 0.2, "t": 0.2, "iv": 0.4, "it": 0.4, "ivt": 1.6}


def same_frozen_blocks(student: Recogniser, teacher: Recogniser) -> bool:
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

    reads = (*Supervised.reads, "distill.")
    teacher_counts = range(1, 2)
    teachers_share_clips = True

    def __init__(self, context: StageContext) -> None:
        student, (teacher,) = context.model, context.teachers
        self.teacher = teacher.eval()
        self.shares_frozen = same_frozen_blocks(student, teacher)
        if self.shares_frozen:
            for original, duplicate in _frozen_pairs(student, teacher):
                duplicate.data = original.data
        super().__init__(context, needs_frames=not self.shares_frozen)
        self.distill = self.config.distill
        self.levels = [
            level
            for level in student.head.outputs
            if level in teacher.head.outputs and level not in student.tracks.exclusive
        ]
        omegas = LEVEL_WEIGHTS | {str(h): w for h, w in self.distill.head_weights.items()}
        self.omegas = torch.tensor(
            [omegas.get(level, 1) for level in self.levels], device=self.machine.device.place
        )
        tune(teacher, self.machine)

    @classmethod
    def check(cls, config: Config) -> None:
        if task_named(config.task).is_exclusive:
            raise InputError("distill is for classes that may overlap, as with task = 'triplets'")
        super().check(config)

    def passes(self, net: nn.Module, batches: Sequence[Tensors]) -> list[Pass]:
        device, hidden, teacher_logits = self.machine.device, [], []
        batches = [self.softened(batch) for batch in batches]
        with torch.no_grad(), device.autocast():
            for batch in batches:
                hidden.append(self.hidden(batch))
                seen = hidden[-1] if self.shares_frozen else self.teacher.frozen(batch["frames"])
                outputs = self.teacher(seen, batch["index"])
                teacher_logits.append({level: outputs[level].float() for level in self.levels})
        errors = torch.cat(list(map(teacher_error, teacher_logits, batches)))

        def run_student(model: nn.Module, k: int) -> tuple[Tensors, Tensor]:
            with device.autocast():
                outputs = model(hidden[k], batches[k]["index"])
            return outputs, disagreement(outputs, teacher_logits[k], self.distill.temperature)

        all_weights = None
        if len(batches) > 1:
            # The weights need the whole batch's disagreements before any pass goes backward.
            # The random state is put back, so that the real passes drop out what these did.
            with torch.no_grad(), torch.random.fork_rng([device.place] if device.is_cuda else []):
                first = [run_student(self.module, k)[1] for k in range(len(batches))]
            all_weights = self._weights(torch.cat(first), errors).chunk(len(batches))

        def run(k: int) -> Tensor:
            outputs, disagreements = run_student(net, k)
            if all_weights:
                weights = all_weights[k]
            else:
                weights = self._weights(disagreements.detach(), errors)
            distilled = ((weights * disagreements).sum(dim=0) * self.omegas).sum()  # Eq. 32
            scale = self.distill.weight * self.machine.processes.count
            self.log_terms({"distillation": scale * distilled})
            return self.loss(outputs, batches[k]) + scale * distilled  # Eq. 33

        return [partial(run, k) for k in range(len(batches))]

    def _weights(self, disagreements: Tensor, errors: Tensor) -> Tensor:
        """Return this process's rows of the global batch's weights."""
        processes = self.machine.processes
        everyone = processes.gather_rows(torch.stack([disagreements, errors], dim=1))
        weights = sample_weights(everyone[:, 0], everyone[:, 1], self.distill)
        return weights.chunk(processes.count)[processes.rank]
