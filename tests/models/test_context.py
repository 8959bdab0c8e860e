"""The reordered attention, clips at uneven offsets, and the blend of logits over time."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from footage import write_folder
from spirit.config.options import Options
from spirit.inference.lookback import at_offsets, sliding_at_offsets
from spirit.loader import ClipLoader, open_frames
from spirit.models.heads.spirit.tuf import ResidualAttention, UnaryBranch
from spirit.models.sequence.blend import CONTEXT, SMOOTHING, Blend


@pytest.mark.parametrize("classes", [3, 20])
def test_reordered_attention_has_torchs_outputs_and_gradients(classes):
    torch.manual_seed(0)
    plain = UnaryBranch(16, 4, 0, temporal=True).double()
    for parameter in plain.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    reordered = deepcopy(plain)
    for module in reordered.modules():
        if isinstance(module, ResidualAttention):
            module.reordered = True
    shapes = (classes, 16), (2, 3, 4, 16)
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]

    def run(branch):
        outputs = branch(inputs[0].expand(2, -1, -1), inputs[1])
        return outputs, torch.autograd.grad(outputs.sin().sum(), [*inputs, *branch.parameters()])

    torch.testing.assert_close(run(reordered), run(plain))


@pytest.mark.parametrize("seed", range(3))
def test_uneven_clips_are_columns_of_the_loaders_long_ones(seed):
    rng = np.random.default_rng(seed)
    sources = [
        open_frames(write_folder(Path(name), sorted(rng.choice(60, 25, replace=False))))
        for name in "ab"
    ]
    numbers, offsets = [source.numbers for source in sources], [30, 11, 2, 1, 0]

    def check(batches, long_batches):
        for batch, long in zip(batches, long_batches, strict=True):
            columns = long.index[:, 30 - np.array(offsets)]
            np.testing.assert_array_equal(batch.origin[batch.index], long.origin[columns])

    short, long = (ClipLoader(sources, n, 1, 8, shuffle=True, decode=False) for n in (3, 31))
    check((at_offsets(batch, numbers, offsets) for batch in short), long)
    short, long = (ClipLoader(sources[:1], n, 1, 4, decode=False) for n in (3, 31))
    check(sliding_at_offsets(short, numbers[0], numbers[0], offsets), long)


@torch.no_grad()
def test_blend_starts_as_the_identity_and_reads_means_of_the_past():
    torch.manual_seed(0)
    blend, logits, lengths = Blend(3, 3, Options()), torch.randn(1, 300, 3), torch.tensor([300])
    assert torch.equal(blend(logits, lengths), logits)
    for parameter in blend.parameters():
        parameter.normal_()
    outputs, rows, state = blend(logits, lengths)[0], logits[0], None
    for t in range(300):
        last = {n: rows[np.arange(t + 1 - n, t + 1).clip(0)] for n in (*SMOOTHING, *CONTEXT)}
        context = [past.sigmoid().mean(0) for past in (*map(last.get, CONTEXT), rows[: t + 1])]
        expected = rows[t] + blend.classify(torch.cat(context))
        for share, window in zip(blend.shares, SMOOTHING, strict=True):
            expected += share * (last[window].mean(0) - rows[t])
        stepped, state = blend.step(logits[:, t], state)
        assert torch.allclose(outputs[t], expected, atol=1e-4)
        assert torch.allclose(stepped[0], expected, atol=1e-4)
