"""Steps: the finer stages within phases, one for each moment."""

from spirit.evaluation.tasks.base import Task


class Steps(Task):
    track = "step"
    is_exclusive = True
    two_stage = True
