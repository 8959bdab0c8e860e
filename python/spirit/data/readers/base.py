"""What a reader is."""

from __future__ import annotations

from typing import Any, ClassVar

from spirit.config import options as declared
from spirit.data.records import Classes, Dataset, Fold


class Reader:
    """Reads the label files of one dataset format. Derive from it, and write `read`.

    Attributes:
        layout: What the dataset's folder holds, for the message that it does not.
        Options: The keys of `data.format_options`, as a class that derives from `Options`.
        default_split: What `data.split = "official"` means if `splits` has no such entry.
        options: The values of those keys.
        model_classes: The classes of a trained model that is to be scored or adapted. A reader
            whose class list follows from the labels that it finds should take these instead.
        with_predictions: A model's intervals are wanted too, as such, if the root names them.
    """

    layout: ClassVar[str] = "label files"
    Options: ClassVar[type[declared.Options]] = declared.Options
    default_split: ClassVar[str] = "random"
    with_predictions = False

    def __init__(self, options: Any, model_classes: Classes | None = None) -> None:
        self.options = options
        self.model_classes = model_classes

    def read(self, dataset: Dataset) -> None:
        """Set `dataset.classes` and fill `dataset.videos`, from the files in `dataset.root`.

        Recordings are found afterwards, by the videos' ids. Raise `InputError` for a faulty file;
        inside `with dataset.collecting(id):` it stops the use of that video alone.
        """
        raise NotImplementedError

    def splits(self, dataset: Dataset) -> dict[str, list[Fold]]:
        """Return the published splits, by the value of `data.split` that chooses each."""
        return {}
