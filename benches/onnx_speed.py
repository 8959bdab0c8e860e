"""Time an exported model beside `Stream`, on the same frames, and compare their scores.

python benches/onnx_speed.py RUN model.onnx VIDEO [THREADS]
"""

import sys
import time

import numpy as np
import onnxruntime
import torch
from spirit.inference import Stream
from spirit.loader import open_frames

FRAMES = 40
WARM_UP = 4

run, exported, video, *rest = sys.argv[1:]
threads = int(rest[0]) if rest else 1
stream = Stream(run, device="cpu")
torch.set_num_threads(threads)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
# Idle threads would otherwise spin through torch's turn.
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = onnxruntime.InferenceSession(exported, options)
state = np.zeros(session.get_inputs()[1].shape, np.float32)

frames = open_frames(video, size=None)
seconds, differences = [], []
# The two take turns, so that a change in the machine's speed meets both.
for number, frame in enumerate(frames.read(np.arange(FRAMES) % len(frames))):
    start = time.perf_counter()
    wanted = stream.push(frame, number)
    middle = time.perf_counter()
    scores, state = session.run(None, {"frame": frame, "state": state})
    seconds.append((middle - start, time.perf_counter() - middle))
    differences.append(np.abs(scores - wanted).max())
in_torch, in_onnx = 1000 * np.median(seconds[WARM_UP:], axis=0)
print(
    f"{frames.size[1]}x{frames.size[0]}, {threads} threads: torch {in_torch:.0f} ms, "
    f"ONNX Runtime {in_onnx:.0f} ms; scores differ by at most {max(differences):.1e}"
)
