"""Finding a dataset's reader by `data.format`. `--help` imports this, so it stays light."""

from pathlib import Path

from spirit.plugins import Registry

_FOLDER = Path(__file__).parent.parent / "datasets/readers"

# Each file there that defines a Reader is a format of that name.
READERS = Registry(
    "data.format",
    "spirit.datasets.readers.base:Reader",
    {
        path.stem: f"spirit.datasets.readers.{path.stem}:Reader"
        for path in sorted(_FOLDER.glob("*.py"))
        if "\nclass Reader(" in path.read_text("utf-8")
    },
)
