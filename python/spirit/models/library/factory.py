"""`spirit.load_model` and `spirit.create_model`."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import torch

from spirit.config.experiments import load_config
from spirit.config.plugins.trust import trusting
from spirit.config.schema import Config
from spirit.config.settings import Overrides, parse_overrides
from spirit.data.labels.classes import name_key
from spirit.data.records import Classes
from spirit.errors import InputError
from spirit.evaluation.tasks.tracks import Tracks
from spirit.loader import Ontology
from spirit.models import create, weights
from spirit.models.library.modules import ClipEnsemble, ClipModel
from spirit.storage.runs.ensembles import Ensemble
from spirit.storage.runs.folder import weights_of
from spirit.storage.runs.trained import Location


def load_model(run: Location, *, trust_code: bool = False) -> ClipModel | ClipEnsemble:
    """Return a trained model as an `nn.Module`, on the CPU and in evaluation mode.

    It scores single clips. To use a run's sequence model over a whole recording, call
    `spirit.predict`.

    Args:
        run: A run folder, a weights file, an ensemble, `hf://owner/name`, or what `spirit.train`
            returned.
        trust_code: Run the user's code that the run names, such as a head.
    """
    ensemble = Ensemble.of([Path(run)])
    with trusting(trust_code, run):
        networks = [weights.load_model(path) for path in ensemble.weights]
    ensemble.check([network.card for network in networks])
    networks[0].card.require_input(os.fspath(run))
    members = [ClipModel(network) for network in networks]
    model = members[0] if len(members) == 1 else ClipEnsemble(members, ensemble.average)
    return model.eval()


def create_model(
    config: Location,
    overrides: Overrides | None = None,
    *,
    classes: Ontology | Classes | Sequence[str],
    trust_code: bool = False,
) -> ClipModel:
    """Return a config's untrained model as an `nn.Module`, with its backbone's published weights.

    The blocks that `model.frozen_blocks` counts do not require gradients. The head's first weights
    come from torch's random generator, unless `overrides` has `train.seed`.

    Args:
        config: A TOML file, or the name of a shipped config. Its dataset is not read.
        overrides: Settings on top of it, such as `{"data.clip_len": 4}`.
        classes: An `Ontology` for triplets, a list of names for phases or events, or
            `spirit.extend.Classes` for a model of several tracks.
        trust_code: Run the user's code that the run in `train.init` names.
    """
    given = parse_overrides(overrides or {})
    if "train.seed" not in given:
        given["train.seed"] = int(torch.randint(2**31 - 1, ()))
    settings = load_config(os.fspath(config), given)
    if settings.data.features:
        raise InputError(
            f"{config}: has data.features, so it describes no model of clips. Train it with "
            "spirit.train, and use it with spirit.predict"
        )
    head, _ = create.head_of(settings)
    if not head.takes_steps:
        raise InputError(
            f"the head {settings.model.head} has prototypes that are fitted in closed form, which "
            "a training loop cannot do. Fit it with spirit.train, and open the result with "
            "spirit.load_model"
        )
    # Making a model seeds torch, and the caller's own random numbers should go on undisturbed.
    with trusting(trust_code), torch.random.fork_rng(devices=[]):
        init = settings.train.init
        start = weights.load_model(weights_of(Path(init))) if init else None
        network = create.create_model(settings, _classes_for(settings, classes), start)
    return ClipModel(network, settings.train).train()


def _classes_for(config: Config, given: Ontology | Classes | Sequence[str]) -> Classes:
    tracks = Tracks.of(config)
    if isinstance(given, Classes):
        classes = given
    elif isinstance(given, Ontology):
        classes = Classes(given)
    elif not _is_list_of_names(given):
        raise InputError(f"classes must be an Ontology or a list of names, not {given!r:.60}")
    elif len({name_key(name) for name in given}) < len(given):
        raise InputError("classes names a class twice, perhaps in upper and lower case")
    elif tracks.first.track == "triplet" and any(name.count(",") != 2 for name in given):
        raise InputError(
            "the config predicts triplets, so classes must be a spirit.loader.Ontology, or names "
            "such as 'grasper,retract,liver'"
        )
    else:
        classes = tracks.first.classes_named(given)
    for task in tracks.tasks:
        if not task.class_names(classes):
            raise InputError(f"the config predicts {task.name}, but classes has none of those")
    return classes


def _is_list_of_names(given: object) -> bool:
    if isinstance(given, str) or not isinstance(given, Collection):
        return False
    return all(isinstance(name, str) for name in given)
