"""The options of the heads `flat` and `clip`. Configs are read before torch is imported."""

from spirit.config.options import Options
from spirit.config.schema import Count, Dropout


class DropoutOptions(Options, use_attribute_docstrings=True):
    dropout: Dropout = 0.05
    """Dropout in the head."""


class FlatOptions(DropoutOptions):
    mean_of_grid: Count = 1
    """Take the mean token from a grid of this side, to share the cached tokens of another head."""

    @property
    def grid(self) -> int:
        return self.mean_of_grid


class ClipOptions(DropoutOptions):
    class_token: bool = False
    """Describe a frame by the backbone's class token, if any, and not by its mean patch."""
