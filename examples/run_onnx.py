"""Run an exported model on a video, with ONNX Runtime and PyAV alone.

python run_onnx.py model.onnx case1.mp4 [TOP LEFT HEIGHT WIDTH]
"""

import json
import sys

import av
import numpy as np
import onnxruntime

model, video, *crop = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
inputs = {"state": np.zeros(session.get_inputs()[1].shape, np.float32)}
if about["crop"] == "auto":
    inputs["crop"] = np.array(crop, np.int64)

# The model wants `fps` frames for each second, whatever the camera's rate.
start, samples = None, 0
for frame in av.open(video).decode(video=0):
    start = frame.time if start is None else start
    while frame.time - start >= samples / about["fps"] - 0.0005:
        inputs["frame"] = frame.to_ndarray(format="rgb24")
        scores, inputs["state"] = session.run(["scores", "next_state"], inputs)
        shown = np.flatnonzero(scores >= 0.5)
        if about["exclusive"] and scores.any():
            shown = [scores.argmax()]
        print(samples / about["fps"], {about["classes"][k]: float(scores[k]) for k in shown})
        samples += 1
