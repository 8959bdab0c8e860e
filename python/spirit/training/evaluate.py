"""`spirit eval`: a stored model on its own split, or on other videos."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spirit.config.plugins.trust import locate, trusting
from spirit.config.schema import CLIP_KEYS, Config, Data
from spirit.config.settings import (
    Overrides,
    Settings,
    overlay,
    parse_overrides,
    settings_of,
    validate,
)
from spirit.data.corpus import Corpus, require_classes, with_root, without
from spirit.data.recordings import open_dataset
from spirit.data.records import Dataset
from spirit.data.splits import PARTS, SEEN, Split, make_split, spelt
from spirit.errors import InputError, log, notify, show_notices, some
from spirit.evaluation.reports.results import Results, names_of, selecting_videos
from spirit.evaluation.rules import Protocol, Rules
from spirit.evaluation.stored_results import grouped
from spirit.evaluation.tasks import task_named
from spirit.loader import LoaderError
from spirit.models.card import Card, open_card
from spirit.storage.cache import digest
from spirit.storage.cache.usage import session
from spirit.storage.outputs import Outputs
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.storage.runs.provenance import seen_by
from spirit.storage.runs.trained import Location

_SPLIT_KEYS = ("data.split", "data.fold", "data.held_out", "data.val_share", "data.test_share")


class Mistakes(NamedTuple):
    """How many frames of confident mistakes a report shows."""

    frames: int
    show_out_of_body: bool


def evaluate(
    run: Location,
    split: Literal["train", "val", "test", "seen"] = "test",
    *,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    ensemble: Sequence[Location] = (),
    out: Location | None = None,
    mistakes: int = 0,
    show_out_of_body: bool = False,
    trust_code: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Evaluate a run, write its predictions and report, and return what `--json` prints.

    Under `torchrun` the first process gets the results, and the others an empty dict.

    Args:
        run: A run, an ensemble, a weights file, or a sweep, whose results are `{"rows": ...}`.
        split: Which videos.
        overrides: Keys of `[data]` and `[runtime]`, as in `{"data.root": "/data/other"}`.
        protocol: For triplets: whose averaging.
        nulls: For triplets: count the null triplets in AP_IVT.
        relaxed: For phases: forgive a change that is this many seconds early or late.
        ensemble: Further runs, whose scores are averaged with those of `run`.
        out: Where to write; by default `eval/SPLIT` in the run.
        mistakes: How many frames of confident mistakes to put in the report.
        show_out_of_body: Do not hide those of them that are out of the body.
        trust_code: Run the user's code that the run names, such as a head.
        overwrite: In `out`, also replace files that `eval` did not write.

    Raises:
        InputError: A setting or a file is wrong. The message gives the cause and the cure.
    """
    show_notices()
    if split not in (*PARTS, SEEN):
        raise InputError(f"split must be one of {', '.join(PARTS)} or {SEEN}, not {split!r}")
    path, given = Path(run).expanduser(), parse_overrides(overrides or {})
    rules = Rules.of(protocol, nulls, relaxed)
    pictures = Mistakes(mistakes, show_out_of_body)
    if not Run(path).rows:
        paths = [path, *(Path(other).expanduser() for other in ensemble)]
        folder, outputs = Path(out).expanduser() if out else None, Outputs("eval", overwrite)
        if folder:
            outputs.folder(folder, ("results.json", "report.html", "predictions.json"))
            predicted = folder / "predictions"
            outputs.folder(predicted, [file.name for file in predicted.glob("[!.]*")])
            outputs.renew(folder)
            outputs.renew(predicted)
        with trusting(trust_code, run, *ensemble), outputs.guarding():
            return _evaluate_models(paths, split, given, rules, folder, pictures)
    if out or ensemble or any(key.startswith("data.") for key in given) or "RANK" in os.environ:
        raise InputError(
            f"{path}: is a sweep; for --out, --ensemble, other data or torchrun, name one run of it"
        )
    if not Run(path).about["finished"]:
        raise InputError(f"{path}: is not finished; go on with `spirit train {path} --resume`")
    for member, _ in Run(path).rows:
        with trusting(trust_code, run):
            _evaluate_models([member.folder], split, given, rules, None, pictures)
    return {"rows": dict(grouped([path], split, Data(), rules))}


def _evaluate_models(
    paths: Sequence[Path],
    part: str,
    given: Settings,
    rules: Rules,
    out: Path | None,
    mistakes: Mistakes,
) -> Results:
    """Evaluate one model, or several together. The first gives the dataset and the split."""
    path, ensemble = paths[0], Ensemble.of(paths)
    cards = [open_card(weights) for weights in ensemble.weights]
    ensemble.check(cards)
    card, weights, runs = cards[0], ensemble.weights[0], [Run(w.parent) for w in ensemble.weights]
    run = runs[0]
    task = task_named(card.task)
    task.check_rules(rules)
    config = _config(card, run, given)
    for other in cards:
        other.require_input(path, bool(config.data.features))
    dataset = open_dataset(with_root(config.data), card.classes, [task.track, *card.further])
    dataset.raise_errors()
    require_classes(dataset, card.classes, task.track)
    for track in filter(dataset.classes.names, card.further):
        require_classes(dataset, card.classes, track)
    split = _split(run, config, dataset.labelled_for(task.track), part, given)
    split = without(split, spelt(dataset, config.data.drop))
    if part == SEEN and not split.lists.get(part):
        raise InputError(f"{path}: has no {SEEN} videos; a run that holds out a centre has them")
    if not split.lists[part]:
        raise InputError(
            f"{path}: has no {part} videos. Choose another --split, or name some: "
            f"--set 'data.{part}=[\"{dataset.ids[0]}\"]'"
        )
    corpus = Corpus(config, dataset, split, training=False)
    with _listing_bad_videos(corpus, part, InputError):
        corpus.check_recordings([part])
    split, notices = _noting_seen(corpus, part, runs)
    notices = [*map(notify, [*notices, *_notices_on_models(ensemble)]), *corpus.notices(part)]

    # Only now is torch imported, which takes seconds.
    from spirit.evaluation.reports.report import confident_mistakes
    from spirit.study.hiding.stills import Stills
    from spirit.training.experiment.evaluation import Evaluation, predict_together
    from spirit.training.runtime.machine import start_machine

    with (
        start_machine(config.runtime) as machine,
        session.running(config.cache.budget_gb),
        _listing_bad_videos(corpus, part, LoaderError),
    ):
        card, predicted = predict_together(ensemble, corpus, part, machine)
    if not machine.processes.is_writer:
        return {}
    selecting = selecting_videos(config, run.about["split"]["lists"]["val"] if run.exists else [])
    evaluation = Evaluation.of(card, predicted, split, part, rules, selecting, notices)
    evaluation.results["protocol"] |= ensemble.protocol
    evaluation.results.update(names_of(path, with_root(config.data)))
    if run.exists:
        evaluation.results["protocol"] |= run.repairs
    if Run(path).ensemble:
        run = Run(path)
    if not out and run.exists and os.access(run.folder, os.W_OK):
        # Other videos or other weights never replace the run's own evaluation.
        folder = part + rules.suffix
        if weights != run.weights and not run.ensemble:
            folder += f"-{weights.stem}"
        if others := [other.resolve() for other in paths[1:]]:
            folder += f"-ensemble-{digest(others)[:8]}"
        if changed := {key: value for key, value in given.items() if key.startswith("data.")}:
            folder += f"-{digest(changed)[:8]}"
        out = run.evaluation(folder)
    if out:
        name, rows = (run.about["name"], run.log()) if run.exists else (weights.stem, [])
        stills = Stills(
            corpus.recordings(part) if mistakes.frames else [], mistakes.show_out_of_body
        )
        task = task_named(card.task)
        worst = confident_mistakes(evaluation.pairs, task, card.classes, mistakes.frames, stills)
        evaluation.write(out, f"{name}: {part}", rows, worst)
    else:
        log.info("No report was written; name a folder for it with --out")
    return evaluation.results


@contextmanager
def _listing_bad_videos(corpus: Corpus, part: str, kind: type[Exception]) -> Iterator[None]:
    """After one video's error, decode them all, so that one message lists every bad one."""
    try:
        yield
    except kind:
        log.info("A video cannot be used; checking the others")
        corpus.check_recordings([part], decode=[part])
        raise


def _config(card: Card, run: Run, given: Settings) -> Config:
    clip = {f"data.{key}": getattr(card, key) for key in CLIP_KEYS}
    # Only the card says where the code of a user's task lies now.
    stored = (settings_of(run.config) if run.exists else {}) | {"task": card.task}
    # The machine may be another, the stored split lacks its dropped videos already, and other
    # data is not the demo's.
    stale: tuple[str, ...] = ("runtime.", "data.drop")
    if "data.root" in given:
        stale += ("data.generate",)
    stored = {key: value for key, value in stored.items() if not key.startswith(stale)}
    if "data.format" in stored and "data.format" not in given:
        stored["data.format"] = locate(stored["data.format"], run.folder / "config.toml")
    config = validate(overlay(stored | clip, given), "--set")
    for key in given:
        if key in clip or not key.startswith(("data.", "runtime.", "cache.")):
            raise InputError(
                f"--set {key}: is fixed by training; evaluation takes data.* and runtime.*"
            )
    return config


def _split(run: Run, config: Config, dataset: Dataset, part: str, given: Settings) -> Split:
    """Keep the split of training, unless the settings or the dataset's videos are others."""
    trained = (
        Split(**run.about["split"]) if run.exists else Split({p: [] for p in PARTS}, "", False)
    )
    if f"data.{part}" in given:
        return Split({part: spelt(dataset, getattr(config.data, part))}, "listed", False)
    if any(key.startswith(_SPLIT_KEYS) for key in given):
        unlisted = {p: None for p in PARTS if f"data.{p}" not in given}
        return make_split(dataset, config.data.model_copy(update=unlisted))
    if {id for ids in trained.lists.values() for id in ids} & set(dataset.ids):
        return trained
    return Split({part: dataset.ids}, "all videos", False)


def _noting_seen(corpus: Corpus, part: str, runs: Sequence[Run]) -> tuple[Split, list[str]]:
    """Say in the split's name if any of the models was trained or selected on these videos."""
    split, notices = corpus.split, []
    for other, verb in (("train", "trained"), ("val", "selected")):
        if other != part and (seen := seen_by(runs, other, corpus, [part])):
            notices.append(f"The model was {verb} on {some(seen)}, so this is no held-out result")
            split = Split(split.lists, f"{split.name}, but {verb} on {some(seen)}", False)
    return split, notices


def _notices_on_models(ensemble: Ensemble) -> Iterator[str]:
    for weights in ensemble.weights:
        if not (run := Run(weights.parent)).exists:
            yield f"{weights.name}: is not in its run, so it may have been trained on these videos"
        elif not run.about["finished"]:
            yield f"{run.folder.resolve().name}: is not finished; these are its best weights so far"
