"""Run folders: what they hold, and when one may be resumed.

Start with `folder.py`. `provenance.py` records the dataset that a run was started on, and
`lineage.py` finds out which videos a model has learnt from. The other files each find one kind of
run: an ensemble, a model on the Hub, or the latest run.
"""
