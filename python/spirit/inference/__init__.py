"""Predictions from a trained run: for whole recordings, or frame by frame.

Both need the run's weights file alone: no dataset, text model or network.
"""

from spirit.errors import InputError
from spirit.evaluation.predictions.scores import Scores
from spirit.inference.predictor import Predictor
from spirit.inference.stream import Stream

__all__ = ["InputError", "Predictor", "Scores", "Stream"]
