"""The options of the heads `flat` and `clip`. Configs are read before torch is imported."""

from spirit.config.options import Options
from spirit.config.schema import Dropout


class FlatOptions(Options, use_attribute_docstrings=True):
    dropout: Dropout = 0.05
    """Dropout in the head."""


class ClipOptions(FlatOptions):
    class_token: bool = False
    """Describe a frame by the backbone's class token, if any, and not by its mean patch."""
