"""One run from start to end, and sweeps of runs.

In the order in which they are used: `loading.py` turns a config into its runs, `plan.py` resolves
each into stages, `checks.py` checks them, `launch.py` goes through the runs, and `run.py` trains
one. `evaluation.py` then predicts the held-out videos, and `results.py` scores them.

A new check before training goes in `checks.py`. The other files each serve one of those steps.
"""
