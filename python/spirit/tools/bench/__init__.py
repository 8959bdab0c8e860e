"""Measurements behind `spirit bench`.

`loader.py` times the loader. `model.py` times a model against `baseline.py`, each in a process that
runs `trials.py`, and `counts.py` counts its parameters and arithmetic.
"""
