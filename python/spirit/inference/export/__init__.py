"""A model as one ONNX file, which scores a frame at a time as `Stream` does.

`onnx_file.py` is the command. It traces `step.py`, puts the resizing of `frames.py` in front of
that in `graph.py`, and compares the result with `Stream` in `check.py`.
"""
