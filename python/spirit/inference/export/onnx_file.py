"""`spirit export`: a run as one ONNX file, checked against `Stream` before it is written."""

from __future__ import annotations

from pathlib import Path

from spirit.errors import InputError, log
from spirit.models.card import open_card
from spirit.storage.files import replacing
from spirit.storage.outputs import Outputs
from spirit.storage.runs.folder import weights_of
from spirit.storage.versions import require_extra

TOLERANCE = 1e-3


def export(run: Path, out: Path, overwrite: bool = False) -> float:
    """Write the file, and return by how much its scores differed from `Stream`'s at most."""
    weights = weights_of(run)
    card = open_card(weights)
    card.require_input(run)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: --out names a file that ends in .onnx")
    card.require_streaming(run)
    require_extra("onnx", "exporting")
    outputs = Outputs("export", overwrite)
    outputs.file(out)

    # Only now is torch imported, which takes seconds.
    from spirit.inference import Stream
    from spirit.inference.export.check import largest_difference
    from spirit.inference.export.graph import build_graph
    from spirit.models.weights import load_model

    with outputs.guarding(), replacing(out) as partial:
        log.info("Tracing the model")
        model = load_model(weights)
        try:
            partial.write_bytes(build_graph(model).SerializeToString())
        except InputError as error:
            raise InputError(f"{run}: {error}") from None
        log.info("Checking it under ONNX Runtime")
        stream = Stream(run, device="cpu", precision="fp32")
        difference = largest_difference(partial, stream, card)
        if not difference <= TOLERANCE:
            raise InputError(
                f"{run}: under ONNX Runtime its scores differ by {difference:.2g}, and the limit "
                f"is {TOLERANCE:g}, so nothing was written. A head of your own must draw no random "
                "numbers, and keep nothing between calls"
            )
    if card.crop == "auto":
        log.warning(
            "The model crops each recording to its picture, so the file also takes an input "
            "`crop`: (top, left, height, width) of the picture in your frames"
        )
    return difference
