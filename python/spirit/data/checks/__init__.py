"""Finding and reporting what is wrong with a dataset.

`problems.py` is the form in which readers and checks report it. A new check for `spirit data check`
goes in `dataset.py`. `rates.py` checks the rate of labels, and `missing.py` says how to get a
dataset that is not there.
"""
