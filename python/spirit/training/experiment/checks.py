"""The checks before anything is trained, from the quickest to the slowest.

Each raises an `InputError`. To add one, write a function of a stage and list it in `_check_plan`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from spirit.config.options import parse_options
from spirit.config.plugins.registries import OBJECTIVES
from spirit.config.schema import SPLIT_KEYS, Config
from spirit.config.stages import require_clip_form, selects_by_validation
from spirit.data.corpus import Corpus, open_corpus
from spirit.data.labels.classes import take_order
from spirit.data.records import Classes
from spirit.data.splits import PARTS, changed_split_keys, refuse_ignored_choice, require_known_split
from spirit.errors import InputError, MissingPrerequisites, log, some
from spirit.evaluation.tasks import task_named
from spirit.models.card import open_card, read_card
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.runs.lineage import seen_by, seen_by_backbone
from spirit.storage.runs.provenance import check_same_dataset, unreadable
from spirit.training.experiment.duplicates import refuse_duplicate_runs
from spirit.training.experiment.plan import Plan, PlannedStage
from spirit.training.experiment.prerequisites import missing_files, missing_weights


def check_experiment(plans: Sequence[Plan], out: Path | None) -> Corpus:
    """Check every run of an experiment, and return the videos of the first."""
    missing = list(missing_files(plans, out))
    try:
        if missing:
            raise MissingPrerequisites(*missing)
        corpus = open_videos(plans[0].config)
    except MissingPrerequisites as error:
        raise MissingPrerequisites(*error.prerequisites, *missing_weights(plans, out)) from None
    # Where lists give the split, its name is not read, and a slip in it would train on those.
    if plans[0].variant.origins.get("data.split") in ("--set", "overrides"):
        require_known_split(corpus.dataset, corpus.config.data.split)
    # A run that has begun may always be finished, on the dataset that it began with.
    has_begun = bool(out and Run(out).holds_work)
    if out and has_begun:
        _check_same_datasets(out, plans, corpus)
    else:
        refuse_ignored_choice(corpus.dataset, corpus.config.data, _chosen_split_keys(plans[0]))
        corpus.refuse_copies()

    # From here on torch is imported, which takes seconds.
    if missing := list(missing_weights(plans, out)):
        raise MissingPrerequisites(*missing)
    for plan in plans:
        _check_plan(plan, corpus.dataset.classes)
    if not has_begun:
        refuse_duplicate_runs(plans)
    # A test video is first read after the last epoch, which is too late to find it damaged.
    corpus.check_recordings(decode=["test"])
    return corpus


def _chosen_split_keys(plan: Plan) -> set[str]:
    """Return the keys with which the user has chosen the split. `--set` goes before a file."""
    data, origins = plan.config.data, plan.variant.origins
    lists = {f"data.{part}" for part in PARTS}
    written = origins.keys() & {*lists, *(f"data.{key}" for key in SPLIT_KEYS)}
    typed = {key for key in written if origins[key] in ("--set", "overrides")}
    chosen = typed or written
    # A default is a choice only against a file's lists. Otherwise it may just end a sweep.
    has_lists = all(getattr(data, part) is not None for part in PARTS)
    if not (typed and has_lists) or typed & lists:
        chosen &= set(changed_split_keys(data))
    # `refuse_duplicate_runs` checks a sweep's keys.
    return chosen - plan.variant.choices.keys()


def open_videos(config: Config) -> Corpus:
    """Read a run's labels and make its split, and check both against its other models."""
    corpus = open_corpus(config, _classes_of_init(config))
    task_named(config.task).require(corpus.dataset)
    lists = corpus.split.lists
    if not lists["train"] and any(OBJECTIVES.find(s.objective).needs_videos for s in config.stages):
        raise InputError(
            f"{corpus.dataset.root}: the split ({corpus.split.name}) leaves no video to train on. "
            "List some in data.train"
        )
    names = [stage.name for stage in config.stages]
    for stage in config.stages:
        for teacher in stage.teachers:
            if teacher not in names:
                _check_outside_teacher(Path(teacher).expanduser(), corpus)
    start = weights_of(config.train.init) if config.train.init else None
    if seen := seen_by_backbone(start, corpus.videos("test")).trained_on:
        log.warning(
            "The backbone of %s was trained on %s, so this run's test scores will be too high. "
            "Test on other videos, or use a backbone that was trained without those",
            "train.init" if start else "data.features",
            some(seen),
        )
    if not lists["val"] and selects_by_validation(config):
        log.warning("There are no validation videos, so the last epoch is kept")
    return corpus


def _classes_of_init(config: Config) -> Classes | None:
    """Return the classes of `train.init`, if a stage cannot learn others."""
    if not config.train.init:
        return None
    card = open_card(weights_of(config.train.init))
    if not any(OBJECTIVES.find(stage.objective).keeps_classes for stage in config.stages):
        return None
    if card.task != config.task:
        raise InputError(
            f"train.init: that model recognises {card.task}, and this config needs one that "
            f"recognises {config.task}"
        )
    return card.classes


def _check_outside_teacher(teacher: Path, corpus: Corpus) -> None:
    task, card = corpus.config.task, open_card(weights_of(teacher))
    if card.task != task:
        raise InputError(f"{teacher}: cannot teach {task}: it recognises {card.task}")
    take_order(corpus.dataset, card.classes)
    if cause := task_named(task).difference(card.classes, corpus.dataset.classes):
        raise InputError(f"{teacher}: cannot teach this dataset's {task}: {cause}")
    if seen := seen_by([weights_of(teacher)], corpus, ["val", "test"]).trained_on:
        raise InputError(
            f"{teacher}: was trained on {some(seen)}, which are held out here, so the student's "
            "scores would be too high. Use the teacher's split, or another teacher"
        )


def _check_same_datasets(out: Path, plans: Sequence[Plan], corpus: Corpus) -> None:
    """Compare the dataset with what every started run saw, so that no sweep mixes two."""
    members = [(Run(out / plan.folder), plan.config) for plan in plans]
    started = [(member, config) for member, config in members if member.holds_work]
    mended: set[str] = set()
    for member, _ in started:
        mended.update(unreadable(member), member.repairs.get("mended", []))
    for member, config in started:
        if (config.data, config.train.init) != (corpus.config.data, corpus.config.train.init):
            corpus = open_videos(config)
        check_same_dataset(member, corpus, mended if member.is_finished else ())


def _check_plan(plan: Plan, classes: Classes) -> None:
    from spirit.training.experiment.dry_run import check_memory, try_user_parts

    _check_further_tracks(plan)
    for stage in plan.stages:
        try:
            _check_order(stage, plan)
            _check_teachers(stage, plan)
            _check_options(stage)
            check_memory(stage, classes)
            try_user_parts(stage, classes)
        except InputError as error:
            # Somebody who wrote no [[stages]] need not hear of them.
            if not plan.variant.given.get("stages"):
                raise
            raise InputError(f"stage {stage.name}: {error}") from None


def _check_order(stage: PlannedStage, plan: Plan) -> None:
    features, is_sequence = plan.config.data.features, stage.objective.on_top
    if features and (plan.config.train.init or not is_sequence):
        raise InputError(
            "data.features trains a new sequence model and nothing else, so it cannot be combined "
            "with train.init, or with training a backbone or a head"
        )
    later = plan.stages[plan.stages.index(stage) + 1 :]
    has_start = stage.definition.start or features
    if is_sequence and not (has_start and all(other.objective.on_top for other in later)):
        raise InputError("a sequence model comes last, and needs a start")
    if is_sequence and later and later[0].definition.start != stage.name:
        raise InputError(
            f"its sequence model would be lost. Set start = '{stage.name}' in the next stage"
        )


def _check_further_tracks(plan: Plan) -> None:
    """Where no head is trained, each further track needs a sequence model, or `train.init`."""
    config = plan.config
    if any(stage.objective not in ("none", "sequence") for stage in config.stages):
        return
    learnt = {stage.options.get("track") for stage in config.stages}
    if config.train.init and (card := read_card(weights_of(config.train.init))).head_is_trained:
        learnt.update(card.further)
    if others := [track for track in config.tracks[1:] if track not in learnt]:
        raise InputError(f"tracks: nothing would learn {some(others)}, since no head is trained")


def _check_teachers(stage: PlannedStage, plan: Plan) -> None:
    teachers, counts = stage.definition.teachers, stage.objective.teacher_counts
    if len(teachers) not in counts:
        wanted = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        raise InputError(
            f"has {len(teachers)} teachers, and the objective {stage.definition.objective} takes "
            f"{wanted}"
        )
    if stage.objective.teachers_share_clips:
        clips = {other.name: other.config.data for other in plan.stages}
        for teacher in teachers:
            form = clips.get(teacher) or read_card(weights_of(Path(teacher)))
            require_clip_form(stage.config, form, teacher)


def _check_options(stage: PlannedStage) -> None:
    """Let the objective check its settings, and those of the parts that it trains."""
    parse_options(stage.objective.Options, stage.definition.options, f"stages.{stage.name}.options")
    if stage.config.train.init:
        open_card(weights_of(stage.config.train.init))
    stage.objective.check(stage.config)
