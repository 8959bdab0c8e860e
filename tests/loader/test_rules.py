"""Files, live frames, labels and exported graphs agree on samples, clips and crops."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import onnxruntime
import torch
from footage import picture, steady_samples, write
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from spirit.data.records import Clock
from spirit.inference.cropping import Cropper
from spirit.inference.export.frames import take_whole_frames
from spirit.inference.export.step import Step
from spirit.inference.live.timing import SampleClock
from spirit.loader import ClipLoader, open_frames
from spirit.loader._clips import clip_positions

COUNT = 40
RATES = [Fraction(25), Fraction(30000, 1001), Fraction(25, 2), Fraction(7)]


def live_samples(rate, fps):
    clock, shown = SampleClock(fps), []
    for frame in range(COUNT):
        passed, number = clock.advance(100 + float(frame / rate))
        shown += [frame - 1] * len(passed) + [frame] * (number is not None)
    return shown


class Echo(torch.nn.Module):
    """A model whose scores are the first pixels of its clip's frames."""

    def __init__(self, offsets, fps):
        super().__init__()
        self.card = SimpleNamespace(offsets=offsets, size=(1, 1), fps=fps, samples_per_label=fps)
        self.tracks = SimpleNamespace(tasks=[SimpleNamespace(level="phase")])
        self.sequences = {}

    def encode(self, pixels):
        return pixels[:, 0, 0, :1].float()

    def run_head_live(self, tokens, index):
        return [tokens[index][..., 0]]

    def scores(self, logits, level):
        return logits


def exported_clips(count, offsets, fps):
    step = Step(Echo(offsets, fps))
    state, clips = torch.zeros(step.state_size), []
    for number in range(count):
        scores, state = step(torch.full((1, 1, 3), number, dtype=torch.uint8), state)
        clips.append(scores.tolist())
    return clips


def exported_crop(frame, box):
    ends = [helper.make_tensor_value_info(n, TensorProto.UINT8, [*box[2:], 3]) for n in "ab"]
    graph = helper.make_graph([helper.make_node("Identity", "a", "b")], "g", ends[:1], ends[1:])
    take_whole_frames(graph, box[2:], box)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"frame": frame})[0]


@settings(max_examples=15)
@given(
    rate=st.sampled_from(RATES),
    fps=st.integers(1, 30),
    length=st.integers(1, 5),
    stride=st.integers(1, 4),
    box=st.tuples(st.integers(0, 15), st.integers(0, 23), st.integers(1, 17), st.integers(1, 25)),
)
def test_every_way_in_takes_the_same_frames(tmp_path_factory, rate, fps, length, stride, box):
    pictures = [picture(k, 48, 32) for k in range(COUNT)]
    path = write(tmp_path_factory.mktemp("rules") / "a.mp4", fps=rate, frames=pictures)
    frames = open_frames(path, fps, None, crop=box)

    samples = steady_samples(COUNT, rate, fps)
    assert frames.source_frames.tolist() == samples
    # Labels and a live source cannot know that the last frame is the last.
    assert np.minimum(Clock(rate).number(frames.numbers, fps), COUNT - 1).tolist() == samples
    live = live_samples(rate, fps)
    assert live == samples[: len(live)] and set(samples[len(live) :]) <= {COUNT - 1}

    offsets = list(range(0, length * stride, stride))[::-1]
    clips = [[max(end - offset, 0) for offset in offsets] for end in range(len(frames))]
    (batch,) = ClipLoader([frames], length, stride, batch_size=len(frames), decode=False)
    assert batch.origin[batch.index, 1].tolist() == clips
    assert clip_positions(frames.numbers, frames.numbers, offsets).tolist() == clips
    assert exported_clips(len(frames), offsets, fps) == clips

    top, left, height, width = box
    whole = open_frames(path, fps, None).read([0])[0]
    kept = whole[top : top + height, left : left + width]
    assert np.array_equal(frames.read([0])[0], kept)
    assert np.array_equal(Cropper(box, fps).apply(whole, 0), kept)
    assert np.array_equal(exported_crop(whole, box), kept)
