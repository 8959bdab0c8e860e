"""`spirit eval`: a stored model on its own split, or on other videos."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spirit.config.plugins.trust import locate, trusting
from spirit.config.schema import CLIP_KEYS, Config
from spirit.config.settings import (
    Overrides,
    Settings,
    overlay,
    parse_overrides,
    settings_of,
    validate,
)
from spirit.config.sweeps import Variant
from spirit.data.corpus import Corpus, require_classes, with_root, without
from spirit.data.recordings import open_dataset
from spirit.data.records import Dataset
from spirit.data.sampling import Recording, recording_fingerprint
from spirit.data.sources.stills import StillAt
from spirit.data.splits import (
    PARTS,
    SEEN,
    Split,
    changed_split_keys,
    dataset_ids,
    make_split,
    refuse_ignored_choice,
)
from spirit.errors import InputError, counted, log, notify, show_notices, some
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.rules import Protocol, Rules, require_background
from spirit.evaluation.stored_results import (
    OTHER_OUTPUTS,
    PREDICTIONS,
    REPORT,
    RESULTS,
    stored_results,
)
from spirit.evaluation.tasks import task_named
from spirit.loader import LoaderError
from spirit.models.card import Card, open_card
from spirit.storage.cache import digest
from spirit.storage.cache.usage import session
from spirit.storage.outputs import Outputs
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import Run
from spirit.storage.runs.trained import Location
from spirit.training.experiment.all_folds import report_over_folds
from spirit.training.experiment.results import origin_of, score_model, write_evaluations

_SPLIT_KEYS = ("data.split", "data.fold", "data.held_out", "data.val_share", "data.test_share")
# Opens recordings for pictures. Its flag is `show_out_of_body`.
OpenStills = Callable[[Sequence[Recording], bool], StillAt]


class Mistakes(NamedTuple):
    """How many frames of confident mistakes a report shows, and where they come from."""

    frames: int
    show_out_of_body: bool
    open_stills: OpenStills | None


def evaluate(
    run: Location,
    split: Literal["train", "val", "test", "seen"] = "test",
    *,
    overrides: Overrides | None = None,
    protocol: Protocol = "paper",
    nulls: bool = True,
    relaxed: float = 0,
    background: str | Sequence[str] = (),
    ensemble: Sequence[Location] = (),
    out: Location | None = None,
    mistakes: int = 0,
    show_out_of_body: bool = False,
    trust_code: bool = False,
    overwrite: bool = False,
    open_stills: OpenStills | None = None,
) -> dict[str, Any]:
    """Evaluate a run, write its predictions and report, and return what `--json` prints.

    Under `torchrun` the first process gets the results, and the others an empty dict.

    Args:
        run: A run, an ensemble, a weights file, or a sweep, whose results are `{"rows": ...}`.
        split: Which videos.
        overrides: Keys of `[data]` and `[runtime]`, as in `{"data.root": "/data/other"}`.
        protocol: For triplets: "starter-kit" rounds and averages as the challenge's kit does.
        nulls: For triplets: count the null triplets in AP_IVT.
        relaxed: For phases: forgive a change that is this many seconds early or late.
        background: For phases: the class or classes that edit and segmental F1 leave out.
        ensemble: Further runs, whose scores are averaged with those of `run`.
        out: Where to write; by default `eval/SPLIT` in the run.
        mistakes: How many frames of confident mistakes to put in the report.
        show_out_of_body: Do not hide those of them that are out of the body.
        trust_code: Run the user's code that the run names, such as a head.
        overwrite: In `out`, also replace files that `eval` did not write.
        open_stills: The source of the frames of `mistakes`. `spirit.evaluate` has one that hides
            what is out of the body.

    Raises:
        InputError: A setting or a file is wrong. The message gives the cause and the cure.
    """
    show_notices()
    if split not in (*PARTS, SEEN):
        raise InputError(f"split must be one of {', '.join(PARTS)} or {SEEN}, not {split!r}")
    if mistakes < 0:
        raise InputError(f"mistakes must be a number of frames from 0, not {mistakes}")
    path, given = Path(run).expanduser(), parse_overrides(overrides or {})
    rules = Rules.of(protocol, nulls, relaxed, background)
    pictures = Mistakes(mistakes, show_out_of_body, open_stills)
    with trusting(trust_code, run, *ensemble):
        if Run(path).rows:
            has_other_data = any(key.startswith("data.") for key in given)
            if out or ensemble or has_other_data or "RANK" in os.environ:
                raise InputError(
                    f"{path}: holds several runs. For --out, --ensemble, --set data.KEY or "
                    f"torchrun, name one of them, such as {Run(path).rows[0][0].folder}"
                )
            return _evaluate_sweep(Run(path), split, given, rules, pictures)
        paths = [path, *(Path(other).expanduser() for other in ensemble)]
        folder, outputs = Path(out).expanduser() if out else None, Outputs("eval", overwrite)
        if folder:
            outputs.folder(folder, (RESULTS, REPORT, f"{PREDICTIONS}.json", OTHER_OUTPUTS))
            predicted = folder / PREDICTIONS
            outputs.folder(predicted, [file.name for file in predicted.glob("[!.]*")])
            outputs.renew(folder)
            outputs.renew(predicted)
        with outputs.guarding():
            return _evaluate_models(paths, split, given, rules, folder, pictures)


def _evaluate_sweep(
    sweep: Run, part: str, given: Settings, rules: Rules, mistakes: Mistakes
) -> Results:
    if not sweep.is_finished:
        raise InputError(
            f"{sweep.folder}: is not finished; go on with `spirit train {sweep.folder} --resume`"
        )
    for member, _ in sweep.rows:
        _evaluate_models([member.folder], part, given, rules, None, mistakes)
    if part == "test" and not sweep.about.get("ensembles"):
        variants = [Variant(run.open_config(), choices, {}) for run, choices in sweep.members]
        report_over_folds(sweep, variants, rules)
    return stored_results(sweep, part, rules)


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
    corpus = _open_corpus(path, ensemble, part, given, rules)
    config, origin = corpus.config, origin_of(path, ensemble, corpus, part)
    unfinished = [
        notify(f"{run.folder.resolve().name}: is not finished; these are its best weights so far")
        for run in (Run(weights.parent) for weights in ensemble.weights)
        if run.exists and not run.is_finished
    ]
    origin = replace(origin, notices=[*unfinished, *origin.notices])
    if "data.root" in given and (notice := _chosen_by_name_alone(ensemble, corpus, part)):
        origin = replace(origin, notices=[notify(notice), *origin.notices])

    # Only now is torch imported, which takes seconds.
    from spirit.evaluation.reports.report import confident_mistakes
    from spirit.training.experiment.evaluation import predict_together
    from spirit.training.runtime.machine import start_machine

    with (
        start_machine(config.runtime) as machine,
        session.running(config.cache.budget_gb),
        _listing_bad_videos(corpus, part, LoaderError),
    ):
        card, predicted = predict_together(ensemble, corpus, part, machine)
    if not machine.processes.is_writer:
        return {}
    evaluations = score_model(card, predicted, rules.for_dataset(config.data), origin)
    weights = ensemble.weights[0]
    run = Run(path) if Run(path).ensemble else Run(weights.parent)
    if not out and run.exists and os.access(run.folder, os.W_OK):
        out = run.evaluation(part + rules.suffix + _folder_suffix(run, weights, paths[1:], given))
    if not out:
        log.info("No report was written; name a folder for it with --out")
        return evaluations[0].results
    worst = []
    if mistakes.frames and mistakes.open_stills:
        still_at = mistakes.open_stills(corpus.recordings(part), mistakes.show_out_of_body)
        worst = confident_mistakes(evaluations[0], mistakes.frames, still_at)
    name, training_log = (run.about["name"], run.log()) if run.exists else (weights.stem, [])
    write_evaluations(out, f"{name}: {part}", evaluations, training_log, worst)
    return evaluations[0].results


def _open_corpus(
    path: Path, ensemble: Ensemble, part: str, given: Settings, rules: Rules
) -> Corpus:
    """Return the videos to evaluate on, once all that can be checked without torch is."""
    cards = [open_card(weights) for weights in ensemble.weights]
    ensemble.check(cards)
    card, run = cards[0], Run(ensemble.weights[0].parent)
    task = task_named(card.task)
    task.check_rules(rules)
    config = _config(card, run, given)
    if card.classes.phases or card.classes.names("step"):
        require_background(rules.for_dataset(config.data).background, card.classes)
    for other in cards:
        other.require_input(path, bool(config.data.features))
    dataset = open_dataset(with_root(config.data), card.classes, [task.track, *card.further])
    dataset.raise_errors()
    require_classes(dataset, card.classes, task.track)
    for track in filter(dataset.classes.names, card.further):
        require_classes(dataset, card.classes, track)
    split = _split(run, config, dataset.labelled_for(task.track), part, given)
    split = without(split, dataset_ids(dataset, config.data.drop))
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
    return corpus


def _chosen_by_name_alone(ensemble: Ensemble, corpus: Corpus, part: str) -> str | None:
    """Return a notice if the run's split has chosen among recordings that the run never saw.

    The split is kept, since they may be the run's own videos in another encoding.
    """
    run, videos = Run(ensemble.weights[0].parent), corpus.videos(part)
    if not run.exists or corpus.split.lists != run.about["split"]["lists"]:
        return None
    recorded, fps = run.about.get("dataset", {}).get("recordings", {}), corpus.config.data.fps
    if any(v.id not in recorded or recorded[v.id] == recording_fingerprint(v, fps) for v in videos):
        return None
    return (
        f"{corpus.dataset.root}: has {counted(len(corpus.dataset.ids), 'video')}, and the run "
        f"is scored only on {some(video.id for video in videos)}, because its {part} videos have "
        f"those names. If this is another dataset, list the videos to score in data.{part}"
    )


def _folder_suffix(run: Run, weights: Path, others: Sequence[Path], given: Settings) -> str:
    """Keep an evaluation of other weights or other videos from replacing the run's own."""
    suffix = ""
    if weights != run.weights and not run.ensemble:
        suffix += f"-{weights.stem}"
    if others:
        suffix += f"-ensemble-{digest([other.resolve() for other in others])[:8]}"
    if changed := {key: value for key, value in given.items() if key.startswith("data.")}:
        suffix += f"-{digest(changed)[:8]}"
    return suffix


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
    if card.features:
        clip["data.fps"] = card.features.fps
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
                f"--set {key}: is fixed by training. `spirit eval` takes the keys of [data] that "
                "choose the videos, and those of [runtime] and [cache]"
            )
    return config


def _split(run: Run, config: Config, dataset: Dataset, part: str, given: Settings) -> Split:
    """Keep the split of training, unless the settings or the dataset's videos are others."""
    trained = (
        Split(**run.about["split"]) if run.exists else Split({p: [] for p in PARTS}, "", False)
    )
    if f"data.{part}" in given:
        return Split({part: dataset_ids(dataset, getattr(config.data, part))}, "listed", False)
    if any(key.startswith(_SPLIT_KEYS) for key in given):
        unlisted = {p: None for p in PARTS if f"data.{p}" not in given}
        data = config.data.model_copy(update=unlisted)
        refuse_ignored_choice(dataset, data, given.keys() & changed_split_keys(data))
        return make_split(dataset, data)
    if {id for ids in trained.lists.values() for id in ids} & set(dataset.ids):
        return trained
    return Split({part: dataset.ids}, "all videos", False)
