"""No result is called online if its model reads the future, whatever the model claims."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from command import refused, results, sets, spirit
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.models.causality import head_reads_future, sequence_reads_future
from spirit.models.heads.base import Head, HeadContext
from spirit.models.sequence.base import SequenceModel
from torch import nn
from torch.nn.functional import avg_pool1d, pad


class Mixing(SequenceModel):
    """Adds `mix` of its features [B, D, L] to them, through a layer that starts at zero."""

    def __init__(self, mix):
        super().__init__(4, 4, 3)
        self.mix, self.gain = mix, nn.Parameter(torch.zeros(()))

    def encode(self, features, lengths):
        return features + self.gain * self.mix(features.mT).mT


LEAKS = {
    "the next second": lambda x: pad(x[..., 1:], (0, 1)),
    "far ahead": lambda x: pad(x, (0, 200))[..., 200:],
    "the whole video's mean": lambda x: x.mean(dim=2, keepdim=True).expand_as(x),
    "pooled in pairs": lambda x: avg_pool1d(x, 2, ceil_mode=True).repeat_interleave(2, dim=2)[
        ..., : x.shape[2]
    ],
    "the video's length": lambda x: torch.linspace(0, 1, x.shape[2]).expand_as(x),
}


@pytest.mark.parametrize("name", LEAKS)
def test_every_way_of_reading_the_future_is_found(name):
    state = torch.get_rng_state()
    model = Mixing(LEAKS[name])
    torch.set_rng_state(state)
    assert sequence_reads_future(model)
    assert model.gain == 0 and model.training and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", SEQUENCE_MODELS.built_in)
def test_our_own_models_are_as_causal_as_they_say(name):
    kind, rng = SEQUENCE_MODELS.find(name), np.random.default_rng(0)
    model, labels = kind(3, 3, kind.Options()), np.repeat([0, 1, 2, 1, 0, 2], 5)
    model.prepare([(np.eye(3)[labels] + rng.normal(size=(30, 3))).astype(np.float32)], [labels])
    assert sequence_reads_future(model, samples=60) != kind.causal


@pytest.mark.parametrize("mixes_clips", [False, True])
def test_a_head_that_reads_other_clips_frames_is_found(mixes_clips):
    class Pooling(Head):
        def forward(self, tokens, index):
            return {"phase": tokens[index].mean(dim=(1, 2)) - mixes_clips * tokens.mean(dim=(0, 1))}

    head = Pooling(HeadContext({"phase": "abc"}, "phase", None, [(3, 1, 1)], clip_len=2), None)
    assert head_reads_future(head, (1, 3)) == mixes_clips


SCRIPT = """
from spirit import extend
from torch import nn

class Padded(extend.SequenceModel):
    def __init__(self, width, classes, options):
        super().__init__(width, hidden=8, classes=classes)
        self.conv = nn.Conv1d(width, 8, 31)

    def encode_next(self, features, state):
        return self.conv(nn.functional.pad(features.mT, (15, 15))).mT, state
"""


@pytest.fixture
def config():
    rows, rng = ["video,start,end,phase"], np.random.default_rng(0)
    for folder in ("data", "features"):
        Path(folder).mkdir()
    for video in "ab":
        rows += [f"{video},0,20,first", f"{video},20,60,second"]
        np.save(f"features/{video}.npy", rng.normal(size=(60, 8)) + (np.arange(60) >= 20)[:, None])
    Path("data/labels.csv").write_text("\n".join(rows))
    Path("model.py").write_text(SCRIPT)
    Path("config.toml").write_text(
        'task = "phases"\nsequence = {model = "model.py:Padded", epochs = 1}\n'
        'data = {root = "data", format = "table", features = "features", train = ["a"], val = [], '
        'test = ["b"]}'
    )
    return "config.toml"


def test_a_false_claim_is_refused_before_training(config):
    message = refused("train", config, "--out", "run")
    assert "claims to be causal" in message and "causal = False" in message
    assert not Path("run/run.json").exists()


def test_a_stored_model_with_a_false_claim_opens_and_is_reported_as_offline(config, monkeypatch):
    with monkeypatch.context() as earlier_release:
        for module in ("causality", "weights"):
            earlier_release.setattr(f"spirit.models.{module}.sequence_reads_future", lambda *_: 0)
        trained = results("train", config, *sets("train.seed=1"), "--out", "run")
    evaluated = results("eval", "run", "--trust-code")
    assert (trained["protocol"]["mode"], evaluated["protocol"]["mode"]) == ("online", "offline")
    said = spirit("predict", "run", "features/b.npy", "--out", "out", "--trust-code")
    assert "depend on later frames" in said.stderr
    assert json.loads(Path("out/about.json").read_text())["mode"] == "offline"
