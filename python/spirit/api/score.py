"""Results without a model: anyone's predictions scored, and stored results found. No torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spirit.config.schema import Data
from spirit.datasets.checks import class_counts
from spirit.datasets.classes import class_names, from_lists
from spirit.datasets.readers.cholec80 import rate_doubt
from spirit.datasets.readers.phase_values import Spelling
from spirit.datasets.recordings import open_labels
from spirit.datasets.records import Dataset
from spirit.datasets.splits import official_tests, spelt
from spirit.errors import InputError, log, some, suggestion
from spirit.evaluation.pairs import Pair, join
from spirit.evaluation.results import FORMAT, VERSION, Origin, Results, Rules, evaluate
from spirit.files import check_format, read_json
from spirit.predictions.phases import phase_files, read_about
from spirit.predictions.sources import open_predictions
from spirit.runs.folder import Run

REPEATS = ("train.seed", "data.fold", "data.split_seed")
_KEYS_USED = {"root", "format", "format_options", "classes", "steps", "train", "test"}


@dataclass(frozen=True)
class Scored:
    results: Results
    pairs: list[Pair]
    names: list[str]


@dataclass(frozen=True)
class Reading:
    """How to read others' predictions.

    Attributes:
        overlap: Leave out the labelled frames that have no prediction, and say how many.
        phases_as: What the values of phase files are. By default each file must tell.
    """

    overlap: bool = False
    phases_as: Spelling | None = None


STRICT = Reading()


def score(path: Path, data: Data, rules: Rules, reading: Reading = STRICT) -> Scored:
    """Score the videos of `data.test`, or else those that were predicted.

    `data.train` tells rare classes from frequent ones.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if Run(path).exists:
        raise InputError(f"{path}: is a run; `spirit eval` scores it, and leaves predictions in it")
    if unused := [f"data.{key}" for key in sorted(data.model_fields_set - _KEYS_USED)]:
        log.warning("%s: not used in scoring; data.test chooses the videos", some(unused))
    about = read_about(path) if phase_files(path) else {}
    # A table implies its classes, so that one with fewer videos would number them otherwise.
    named = from_lists(about, path) if about else None
    dataset = open_labels(data, named)
    dataset.sound([])
    source = open_predictions(path, dataset.classes, reading.phases_as)
    task = source.task
    rules.check(task)
    dataset.require(task)
    chosen = _choose_videos(path, source.videos, dataset, data.test)
    videos = dataset.sound(sorted(chosen))
    pairs = [join(video, task, source.read(chosen[video.id]), reading.overlap) for video in videos]

    rest = [id for id in dataset.ids if id not in chosen]
    if rest and data.test is None:
        log.warning("Not predicted, so not scored: %s", some(rest, 50))
    official = next(
        (name for name, ids in official_tests(dataset).items() if set(ids) == set(chosen)), None
    )
    doubt = (
        rate_doubt(videos)
        if data.format == "cholec80" and "fps" not in data.format_options
        else None
    )
    if doubt:
        log.warning("%s", doubt)
    origin = Origin(
        official or ("the predicted videos" if data.test is None else "listed"),
        bool(official),
        about.get("mode", "unknown"),
        not_scored=rest,
        overlap=reading.overlap,
        # Only relaxed scores depend on the rate.
        doubts=[doubt] if doubt and rules.tolerance else [],
    )
    train = dataset.sound(spelt(dataset, data.train or []))
    counts = class_counts(dataset, train, task).tolist() if train else []
    results = evaluate(pairs, dataset.classes, task, rules, origin, counts)
    return Scored(results, pairs, class_names(dataset.classes, task))


def _choose_videos(
    path: Path, predicted: Sequence[str], dataset: Dataset, test: Sequence[str] | None
) -> dict[str, str]:
    """Map the ids of the videos to score to the names that the predictions give them."""
    names = dict(zip(spelt(dataset, predicted), predicted, strict=True))
    if not names or len(names) < len(predicted):
        raise InputError(f"{path}: holds {'a video twice' if names else 'no video'}")
    if test is None:
        if unknown := [id for id in names if id not in dataset.ids]:
            hint = suggestion(unknown[0], dataset.ids)
            raise InputError(
                f"{path}: predicts {some(unknown)}, without labels in {dataset.root}; choose "
                f"the videos to score with --set data.test=[...]{hint}"
            )
        return names
    wanted = [video.id for video in dataset.sound(spelt(dataset, test))]
    if not wanted:
        raise InputError("data.test is empty; list the videos to score, or leave it out")
    if absent := [id for id in wanted if id not in names]:
        raise InputError(f"{path}: has no predictions for {some(absent)}, of data.test")
    return {id: names[id] for id in wanted}


def read_results(path: Path) -> Results:
    results = read_json(path)
    check_format(path, results, FORMAT, VERSION)
    return results


def run_results(run: Run, part: str | None, rules: Rules) -> Results:
    """Return a run's stored evaluation, by default the one that ended its training."""
    part = part or run.about.get("evaluated") or "test"
    path = run.evaluation(part + rules.suffix) / "results.json"
    if not path.exists():
        raise InputError(
            f"{run.folder}: has no such evaluation yet; make it with "
            f"`spirit eval {run.folder} --split {part}` and the same options"
        )
    return read_results(path)


def results_of(
    path: Path, part: str | None, data: Data, rules: Rules, reading: Reading = STRICT
) -> Results:
    """Take a run, an evaluation's folder or results.json or, with `data.root`, predictions."""
    if (run := Run(path)).exists:
        if run.members:
            raise InputError(
                f"{path}: is a sweep; name one of its runs, such as {run.members[0][0].folder}"
            )
        return run_results(run, part, rules)
    if (path / "results.json").is_file():
        return read_results(path / "results.json")
    if (
        path.is_file()
        and path.stat().st_size < 1 << 24
        and path.suffix == ".json"
        and read_json(path).get("format") == FORMAT
    ):
        return read_results(path)
    if path.exists() and not data.root:
        raise InputError(
            f"{path}: to score predictions, name their labels with --data and --format"
        )
    return score(path, data, rules, reading).results


def row_name(choices: dict[str, object], default: str) -> str:
    """Name a sweep's member without what only repeats it, so that repeats share a row."""
    kept = {key: value for key, value in choices.items() if key not in REPEATS}
    words = [value if isinstance(value, str) else f"{key}={value}" for key, value in kept.items()]
    return " + ".join(words) or default


def grouped(
    paths: Sequence[Path], part: str | None, data: Data, rules: Rules, reading: Reading = STRICT
) -> dict[str, list[Results]]:
    """Return the rows of a table. A sweep's seeds and folds share a row."""
    groups = defaultdict(list)
    short = [path.absolute().name.removesuffix(".json") for path in paths]
    for path, name in zip(paths, short, strict=True):
        name = name if short.count(name) == 1 else str(path)
        members = Run(path).members if Run(path).exists else []
        for member, choices in members:
            row = row_name(choices, name)
            row = f"{name}: {row}" if len(paths) > 1 and row != name else row
            if not member.exists:
                raise InputError(
                    f"{path}: is not finished; go on with `spirit train {path} --resume`"
                )
            groups[row].append(run_results(member, part, rules))
        if not members:
            groups[name].append(results_of(path, part, data, rules, reading))
    return groups
