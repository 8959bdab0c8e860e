"""From labels and predictions to results and reports. Importing it does not import torch.

`scoring.py` has the one function that scores. `score.py` and `compare.py` are the calls behind
`spirit score`, `compare` and `table`, and `stored_results.py` writes an evaluation's folder.

- `tasks/` has each task's targets, metrics and presentation. A new metric goes in its task, and
  what all tasks measure with is in `metrics.py`, `intervals.py` and `differences.py`.
- `predictions/` reads and writes files of predictions.
- `reports/` shows results. Its docstring says where a new figure goes.
"""
