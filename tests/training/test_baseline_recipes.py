"""The baselines' own losses against plain loops, and what each of their stages changes."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from command import BACKBONE, SMALL_RDV, refused, sets, spirit, torchrun
from mishaps import assert_same_weights, stop
from safetensors.torch import load_file
from spirit.config.experiments import load_config
from spirit.data.corpus import open_corpus
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.create import create_model
from spirit.models.losses.contrast import EMPTY, KeyQueue, candidate_contrast, queue_contrast
from spirit.training.objectives.base import StageContext, objective_of
from spirit.training.optimiser import Updater
from spirit.training.runtime.devices import Device
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import ALONE
from torch.nn.functional import cosine_similarity, normalize

SHRUNK = {
    "rit": (*SMALL_RDV, "data.clip_len=3"),
    "selfd": (*BACKBONE, "stages.teacher.train.epochs=1"),
    "terl": (*BACKBONE, "stages.train.options={queue=24, momentum=0.5}", "train.epochs=2"),
    "curconmix": (
        *BACKBONE,
        "stages.contrast.options={pool=4, negatives=3, hidden=8}",
        "stages.teacher.train.epochs=1",
    ),
}


def settings(name, root):
    data = f"data.root={root}", "data.train=[C1V1,C2V1]", "data.val=[]", "data.test=[C1V3]"
    return [*data, "train.batch_size=16", *SHRUNK[name]]


def first_objective(name, root, *more):
    config = load_config(name, [*settings(name, root), *more])
    corpus, stage = open_corpus(config), config.stages[0]
    machine = Machine(config.runtime, Device.choose(config.runtime), ALONE)
    model = create_model(config, corpus.dataset.classes)
    return objective_of(stage)(StageContext(stage, model, [], corpus, machine)), config


def first_part(objective, epoch=0):
    return {key: torch.from_numpy(a) for key, a in next(objective.batches(epoch, 0))[0].items()}


def test_rdvs_three_groups_follow_their_own_schedules(triplet_data):
    objective, _ = first_objective("rit", triplet_data)
    updater = Updater(objective)
    updater.step([first_part(objective)], step := 41 * objective.steps)
    rates = {p: group["lr"] for group in updater.optimiser.param_groups for p in group["params"]}
    model = objective.module
    parts = model.backbone, model.head.verbs, model.head.decoder
    warming = 0.01 + 0.09 * (step + 1) / (60 * objective.steps)
    expected = [0.1 * 0.94**21, 0.1 * 0.95**2, warming]
    assert [rates[next(part.parameters())] for part in parts] == pytest.approx(expected)


def test_the_queue_keeps_the_latest_keys():
    rng, queue, pushed = np.random.default_rng(0), KeyQueue(5, 3), []
    for count in rng.integers(1, 12, 20):
        keys, triplets = torch.randn(count, 3), torch.tensor(rng.integers(EMPTY, 3, count))
        queue.push(keys, triplets)
        rows = zip(triplets.tolist(), normalize(keys).tolist(), strict=True)
        pushed += [row for row in rows if row[0] != EMPTY]
        held = zip(queue.triplets.tolist(), queue.keys.tolist(), strict=True)
        assert sorted(row for row in held if row[0] != EMPTY) == sorted(pushed[-5:])


def contrast(instance, key, others, positives):
    """`positives` are among `others`."""
    scores = [math.exp(cosine_similarity(instance, k, dim=0) / 0.07) for k in [key, *others]]
    return np.mean([-math.log(scores[k] / sum(scores)) for k in [0, *(p + 1 for p in positives)]])


def test_an_instance_is_pulled_to_a_limited_draw_of_its_triplets_keys():
    queue, (instance, key) = KeyQueue(8, 4), torch.randn(2, 1, 4)
    queue.push(torch.randn(4, 4), torch.tensor([1, 0, 1, 1]))
    pairs = [(0, 2), (0, 3), (2, 3)]
    expected = [contrast(instance[0], key[0], queue.keys[:4], pair) for pair in pairs]
    torch.manual_seed(0)
    drawn = {
        float(queue_contrast(instance, key, torch.tensor([1]), queue, 2, 0.07)) for _ in range(40)
    }
    gaps = np.abs(np.subtract.outer(list(drawn), expected))
    assert gaps.min(axis=0).max() < 1e-4 and gaps.min(axis=1).max() < 1e-4


def asymmetric(logits, labels):
    """TERL's loss, for rows of logits and of flags."""
    p, true = torch.stack(list(logits)).double().sigmoid(), torch.stack(list(labels)).bool()
    return 1000 * float(torch.where(true, -p.log(), -(p**2) * (1 - p).log()).mean())


@torch.no_grad()
def test_terls_terms_are_those_of_a_loop_over_activation_maps(triplet_data):
    terl, _ = first_objective("terl", triplet_data, "stages.train.options.common_triplets=1")
    model, projector, part = terl.module.model.eval(), terl.module.projector, first_part(terl)
    ontology, readout = model.card.classes.ontology, model.head.readouts["ivt"]
    triplets, labels = terl.tail_triplets(part["ivt"]), terl.supervised.labels(part)
    keys = torch.randn(triplets.numel(), 32)
    queued = [*triplets[triplets != EMPTY].unique().tolist() * 2, 0]
    terl.queue.push(torch.randn(len(queued), 32), torch.tensor(queued))
    outputs = terl.module(part["frames"], part["index"])
    terms = terl.terms(outputs, labels, triplets, keys, terl.queue)

    maps = model.backbone.upper(model.backbone.lower(part["frames"]))[part["index"][:, 0]]
    commonest = np.argmax(terl.supervised.criterion.context.counts["ivt"])
    held, instances = terl.queue.keys[: len(queued)], []
    for clip, triplet in part["ivt"].nonzero().tolist():
        if triplet != commonest:
            activation = (maps[clip] * readout.weight[triplet, :, None, None]).sum(dim=0)
            joined = torch.cat([maps[clip], activation[None] + readout.bias[triplet]])
            instance = torch.conv2d(joined, projector.weight[..., None, None], projector.bias)
            key = keys.view(16, -1, 32)[clip, triplets[clip].tolist().index(triplet)]
            instances.append((instance.mean(dim=(1, 2)), key, triplet))
    assert 0 < len(instances) < triplets.numel()

    expected = dict.fromkeys(["components", "maxima", "prototypes"], 0)
    for place, level in enumerate("ivt"):
        class_of = [triplet[place] for triplet in ontology.triplets]
        eye = torch.eye(len(ontology.names(level)))
        maxima, prototypes = [], []
        for k in range(len(eye)):
            maxima.append(outputs["ivt"][:, np.equal(class_of, k)].amax(dim=1))
            members = [key for key, t in zip(held, queued, strict=True) if class_of[t] == k]
            prototypes.append(sum(members) / len(members) if members else torch.zeros(32))
        expected["components"] += asymmetric(outputs[level], labels[level])
        expected["maxima"] += asymmetric(torch.stack(maxima, dim=1), labels[level])
        expected["prototypes"] += asymmetric(
            [torch.stack(prototypes) @ vector for *pair, _ in instances for vector in pair],
            [eye[class_of[t]] for *pair, t in instances for _ in pair],
        )
    expected["triplets"] = asymmetric(outputs["ivt"], labels["ivt"])
    expected["instances"] = asymmetric(
        [readout.weight @ instance + readout.bias for instance, _, _ in instances],
        [torch.eye(len(ontology.triplets))[t] for _, _, t in instances],
    )
    expected["contrast"] = np.mean(
        [contrast(a, key, held, np.flatnonzero(np.equal(queued, t))) for a, key, t in instances]
    )
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected, rel=1e-4)


def test_terls_first_epoch_has_two_terms_and_its_keys_follow_the_model(triplet_data, monkeypatch):
    terl, _ = first_objective("terl", triplet_data)
    names = "components", "contrast", "triplets", "maxima", "prototypes", "instances"
    terms = {name: torch.tensor(10.0**k) for k, name in enumerate(names)}
    monkeypatch.setattr(terl, "terms", lambda *_: dict(terms))
    before = copy.deepcopy(terl.module.projector.bias.data)
    terl.module.projector.bias.data += 1
    losses = [float(terl.passes(terl.module, [first_part(terl, epoch)])[0]()) for epoch in (0, 1)]
    assert losses == [11, 111_111]
    torch.testing.assert_close(terl.key_encoder.module.projector.bias.data, before + 0.75)
    assert (terl.queue.triplets != EMPTY).any()


@pytest.mark.parametrize(("augment", "same"), [("none", True), ("rdv", False)])
def test_terls_second_view_is_the_same_clips_augmented_apart(triplet_data, augment, same):
    more = f"train.augment={augment}", "data.fps=2", "data.clip_len=2"
    part = first_part(first_objective("terl", triplet_data, *more)[0])
    assert part["frames"][part["index"]].equal(part["key_frames"][part["key_index"]]) == same


@pytest.mark.parametrize(("epoch", "level"), [(0, "t"), (1, "it"), (2, "ivt")])
@torch.no_grad()
def test_the_curriculum_draws_hard_pairs_by_each_epochs_level(triplet_data, epoch, level):
    curriculum, config = first_objective(
        "curconmix", triplet_data, "train.epochs=3", "train.augment=none"
    )
    model, bank, part = (
        curriculum.module.model.eval(),
        curriculum.bank,
        first_part(curriculum, epoch),
    )
    anchors = curriculum.module(part["frames"], part["index"])["feature"]
    torch.testing.assert_close(bank[part["row"]], anchors)

    ontology = model.card.classes.ontology
    places = ["ivt".index(letter) for letter in level]
    label_sets = [
        {tuple(ontology.triplets[k][place] for place in places) for k in np.flatnonzero(flags)}
        for video in open_corpus(config).videos("train")
        for flags in video.flags("triplet", len(ontology.triplets))
    ]
    # Demo frames are too alike to rank without ties.
    bank.normal_()
    curriculum.unit_bank = normalize(bank)
    candidates, _ = curriculum.candidates(part)
    for k, row in enumerate(part["row"].tolist()):
        ranked = cosine_similarity(bank, bank[row]).argsort().tolist()
        classmates = [n for n in ranked if label_sets[n] == label_sets[row] and n != row][:4]
        others = [n for n in reversed(ranked) if label_sets[n] != label_sets[row]][:4]
        first, *rest = (int(4 * draw) for draw in part["draws"][k])
        expected = [bank[classmates[first]]] + [
            share * bank[others[a]] + (1 - share) * bank[others[b]]
            for share, a, b in zip(part["shares"][k], rest[:3], rest[3:], strict=True)
        ]
        torch.testing.assert_close(candidates[k], torch.stack(expected))

    losses = [contrast(a, c[0], c[1:], []) for a, c in zip(anchors, candidates, strict=True)]
    assert candidate_contrast(anchors, candidates, 0.07).tolist() == pytest.approx(losses, abs=1e-4)


@pytest.fixture(scope="module")
def trained(triplet_data, tmp_path_factory):
    """Train a method once, and return its run and its command."""
    folder = tmp_path_factory.mktemp("baselines")

    def train(name):
        command = ["train", name, *sets(*settings(name, triplet_data))]
        if not (folder / name).exists():
            said = spirit(*command, "--out", folder / name).stderr
            # The videos are listed here, in place of the config's split.
            assert "ignored, because" not in said.replace("data.split is ignored", "")
        return folder / name, command

    return train


def distance(a, b, part):
    return max(float((a[key] - b[key]).abs().max()) for key in a if key.startswith(part))


@pytest.mark.slow
def test_each_of_curconmixs_stages_starts_where_it_should(trained, triplet_data):
    run, command = trained("curconmix")
    untrained = first_objective("curconmix", triplet_data)[0].module.model.state_dict()
    contrasted, teacher = (load_file(run / f"{n}.safetensors") for n in ("contrast", "teacher"))
    assert (
        distance(contrasted, untrained, "head") == 0 < distance(contrasted, untrained, "backbone")
    )
    assert distance(teacher, untrained, "head") > 0
    # With a rate that moves nothing, a stage ends where it started.
    still = sets("stages.teacher.train.lr=1e-12", "stages.student.train.lr=1e-12")
    spirit(*command, *still, "--out", "still")
    assert distance(load_file("still/teacher.safetensors"), contrasted, "") < 1e-8
    assert distance(load_file("still/weights.safetensors"), untrained, "") < 1e-8


@pytest.mark.slow
def test_selfds_student_learns_from_its_teacher_alone(trained):
    run, command = trained("selfd")
    spirit(*command, *sets("stages.teacher.train.lr=1e-2"), "--out", "other")
    spirit(*command, *sets("stages.student.options.weight=0"), "--out", "labels")
    teacher = load_file(run / "teacher.safetensors")
    student, other, labels = (
        load_file(Path(r, "weights.safetensors")) for r in (run, "other", "labels")
    )
    # Given the labels in place of the scores, it repeats the teacher's training.
    assert distance(labels, teacher, "") < 1e-6
    assert min(distance(student, teacher, "head"), distance(student, other, "head")) > 1e-5


@pytest.mark.parametrize("name", SHRUNK)
@pytest.mark.slow
def test_a_stopped_run_ends_as_one_that_was_not(trained, name):
    run, command = trained(name)
    # In the middle of TERL's second epoch, of the curriculum, and of SelfD's student.
    stop(*command, "--out", "stopped", at=0 if name == "rit" else 2)
    spirit("train", "stopped", "--resume")
    assert_same_weights(run, "stopped")


@pytest.mark.parametrize("name", ["rit", "terl"])
def test_a_stream_gives_the_scores_of_predict(trained, triplet_data, name):
    run, video = trained(name)[0], triplet_data / "videos/C1V3.mp4"
    stream = Stream(run)
    frames = open_frames(video, size=stream.size).read(range(6))
    streamed = [stream.push(frame, number) for number, frame in enumerate(frames)]
    np.testing.assert_allclose(streamed, Predictor(run).predict(video).values[:6], atol=1e-5)


@pytest.mark.slow
def test_two_processes_train_every_new_objective(triplet_data):
    Path("all.toml").write_text(
        """
        extends = "rit"
        [[stages]]
        name = "rit"
        [[stages]]
        name = "contrast"
        objective = "curriculum"
        options = { pool = 4, negatives = 3, hidden = 8 }
        start = "rit"
        model.head = "linear"
        [[stages]]
        name = "terl"
        objective = "terl"
        options = { queue = 24, first_epochs = 0 }
        start = "contrast"
        model.head = "linear"
        [[stages]]
        name = "student"
        objective = "soft-labels"
        teachers = ["rit", "terl"]
        train.mixup = 0.4
        """
    )
    more = "runtime.accumulate=2", "data.clip_len=2", "data.test=[]"
    torchrun("train", "all.toml", *sets(*settings("rit", triplet_data), *more), "--out", "run")
    assert all(weight.isfinite().all() for weight in load_file("run/weights.safetensors").values())


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("terl", "train.mixup=1", "set train.mixup = 0"),
        ("terl", "model.head=flat", "model.head = 'linear'"),
        ("selfd", "model.head=rdv", "choose a convolutional model.backbone"),
    ],
)
def test_a_part_that_does_not_suit_a_method_is_refused(triplet_data, name, setting, cause):
    assert cause in refused("train", name, *sets(*settings(name, triplet_data), setting))
