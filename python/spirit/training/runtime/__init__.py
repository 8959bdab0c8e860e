"""Where and how fast the work is done: devices, processes, memory and compilation.

`machine.py` bundles the device (`devices.py`) and the other processes (`processes.py`), and is all
that the rest of training is given. `tuning.py` turns on `torch.compile`, and `fallbacks.py` records
a faster path that has failed, so that the work goes on without it.
"""
