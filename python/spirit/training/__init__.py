"""Training: the one loop, the objectives that it minimises, and runs and sweeps around it.

To follow a run, read `experiment/run.py` and then `loop.py`. `train.py` and `evaluate.py` are the
calls behind `spirit train` and `spirit eval`. The other files here are the loop's parts: its
batches, optimiser, schedules, checkpoints, log and validation.

A new training method goes in `objectives/`. You can ignore `runtime/` unless you work on devices,
compilation or several GPUs.
"""
