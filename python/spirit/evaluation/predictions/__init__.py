"""Files of predictions: what inference writes and evaluation reads. It imports no torch.

`scores.py` has the two forms in memory, `Scores` for our models and `Prediction` for anyone's
file. `opening.py` opens any file beside its labels, and `alignment.py` numbers its rows as the
labels are numbered. Each format has a file of its own: `triplets.py`, `phases.py`, `arrays.py`
and `spreadsheets.py`.
"""
