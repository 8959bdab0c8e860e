"""Finding a dataset's reader by `data.format`. `--help` imports this, so it stays light."""

from spirit.plugins import Registry

_FORMATS = (
    "cataract101",
    "cholec80",
    "cholect45",
    "cholect50",
    "multibypass",
    "multibypass140",
    "table",
)

READERS = Registry(
    "data.format",
    "spirit.datasets.readers.base:Reader",
    {name: f"spirit.datasets.readers.{name}:Reader" for name in _FORMATS},
)
