"""One report over a sweep's folds, in which each video is scored by the run that left it out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from spirit.config.schema import Config
from spirit.data.corpus import with_root
from spirit.data.recordings import open_labels
from spirit.errors import log
from spirit.evaluation.pairs import Pair, join
from spirit.evaluation.reports.report import write_report
from spirit.evaluation.reports.results import Origin, evaluate, names_of
from spirit.evaluation.rules import Rules
from spirit.evaluation.tasks import task_named
from spirit.models.card import read_card
from spirit.storage.files import read_json, write_json
from spirit.storage.runs.code import with_kept_code
from spirit.storage.runs.folder import Run
from spirit.training.experiment.variants import Variant

# Rows of the report that each fold scored from outputs which it did not store.
_OTHER_OUTPUTS = ("live", "clip_classifier", "commonest_phase")


def report_over_folds(sweep: Run, variants: Sequence[Variant]) -> None:
    """Write `eval/test`, or one folder beside it for each setting that the sweep also varies."""
    groups = defaultdict(list)
    for variant in variants:
        if "data.fold" in variant.choices:
            others = {key: value for key, value in variant.choices.items() if key != "data.fold"}
            groups[Variant(variant.config, others, variant.given).folder if others else ""].append(
                variant
            )
    for name, members in groups.items():
        runs = [Run(sweep.folder / variant.folder) for variant in members]
        tested = [id for run in runs for id in run.about["split"]["lists"]["test"]]
        were_tested = all(run.about.get("evaluated") == "test" for run in runs)
        if len(runs) > 1 and were_tested and len(set(tested)) == len(tested):
            config = with_kept_code(members[0].config, runs[0].folder)
            _write(sweep, f"test-{name}" if name else "test", config, runs)


def _write(sweep: Run, part: str, config: Config, runs: Sequence[Run]) -> None:
    task, data = task_named(config.task), with_root(config.data)
    card = read_card(runs[0].weights)
    dataset = open_labels(data, card.classes, [task.track])
    folds = [read_json(run.evaluation("test") / "results.json") for run in runs]
    pairs: list[Pair] = []
    for run, fold in zip(runs, folds, strict=True):
        path = run.evaluation("test") / "predictions"
        path = path if path.is_dir() else path.with_suffix(".json")
        predictions = task.open_predictions(path, card.classes, None)
        for video in dataset.require_videos(fold["protocol"]["videos"]):
            pairs.append(join(video, task.labelled, predictions.read(video.id), every_frame=False))
    protocols = [fold["protocol"] for fold in folds]
    origin = Origin(
        f"the test videos of all {len(runs)} folds of {data.split}",
        False,
        protocols[0]["mode"],
        selected_on=[id for protocol in protocols for id in protocol["selected_on"]],
        doubts=list(dict.fromkeys(doubt for p in protocols for doubt in p.get("doubts", ()))),
    )
    results = evaluate(pairs, card.classes, task, Rules(), origin) | names_of(sweep.folder, data)
    weights = [len(protocol["videos"]) for protocol in protocols]
    for key in _OTHER_OUTPUTS:
        if all(fold.get(key) for fold in folds):
            results[key] = _mean([fold[key] for fold in folds], weights)
    folder, names = sweep.evaluation(part), task.class_names(card.classes)
    write_json(folder / "results.json", results)
    write_report(folder / "report.html", f"{sweep.about['name']}: all folds", results, pairs, names)
    log.info("Report over all folds: %s", folder / "report.html")


def _mean(values: Sequence[Any], weights: Sequence[int]) -> Any:
    """Average the numbers in results of one shape."""
    if isinstance(values[0], dict):
        return {key: _mean([value.get(key) for value in values], weights) for key in values[0]}
    if all(isinstance(value, float | int) for value in values):
        return fmean(values, weights)
    return values[0] if len(set(values)) == 1 else None
