"""Steps: the finer stages within phases, one for each moment."""

from spirit.evaluation.tasks.base import Task
from spirit.evaluation.tasks.phases.presentation import PhasePresentation
from spirit.evaluation.tasks.phases.scored import ScoredAsPhases


class Steps(ScoredAsPhases, Task):
    track = "step"
    is_exclusive = True
    two_stage = True
    presentation = PhasePresentation(track)
