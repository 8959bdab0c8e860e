"""`spirit summary`: the durations of phases over many cases' labels or predictions. No torch."""

from __future__ import annotations

from pathlib import Path

from spirit.config.schema import Data
from spirit.errors import InputError
from spirit.storage.files import replacing, write_text
from spirit.storage.outputs import Outputs
from spirit.storage.runs.folder import Run
from spirit.study.stretches import read_stretches
from spirit.study.summary.cases import cases_of, with_facts
from spirit.study.summary.duration_figure import draw_durations
from spirit.study.summary.durations import Summary, summarise
from spirit.study.summary.group_differences import differences

FILES = ("cases.csv", "summary.csv", "durations.png")
DIFFERENCES = "differences.csv"


def summary(
    data: Data,
    task: str | None,
    by: str | None,
    videos: Path | None,
    out: Path,
    overwrite: bool = False,
    corrections: Path | None = None,
) -> Summary:
    """Summarise what `data.root` holds, and write `FILES` into the folder `out`."""
    source = data.root
    assert source
    if out.suffix.lower() in (".csv", ".png") or out.is_file():
        raise InputError(f"{out}: --out names a folder, for {', '.join(FILES)}")
    if out.resolve() in (source.resolve(), source.resolve().parent if source.is_file() else None):
        raise InputError(f"{out}: the summary would be taken for labels; choose another --out")
    if source.is_dir() and Run(source).exists:
        raise InputError(f"{source}: is a run; name what `spirit predict` wrote with it")
    if _holds_scores(source):
        raise InputError(
            f"{source}: holds scores; name the file of `spirit predict --segments`, or a folder "
            "of predicted phases"
        )
    outputs = Outputs(
        "summary", overwrite, filter(None, (source, videos, data.classes, corrections))
    )
    outputs.folder(out, [*FILES, DIFFERENCES])
    outputs.renew(out)
    names, cases = cases_of(read_stretches(data, corrections), task)
    if videos:
        cases = with_facts(cases, videos)
    result = summarise(cases, names, by)
    with outputs.guarding():
        write_text(out / FILES[0], result.cases_csv())
        write_text(out / FILES[1], result.csv())
        if compared := differences(result):
            write_text(out / DIFFERENCES, compared.csv())
        with replacing(out / FILES[2]) as partial:
            partial.write_bytes(draw_durations(result))
    return result


def _holds_scores(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"video","frame","second"' in file.read(30)
