"""Datasets: their labels, their recordings and their splits.

A reader fills a `records.Dataset`, whose videos have their labels as tracks. `splits.py` divides
the videos, `recordings.py` opens them, and `sampling.py` matches their frames to their labels.
`corpus.py` does all of that for a config, and is what training is given.

- `labels/` has the one form of labels, and the class lists.
- `readers/` has a reader for each benchmark. A new benchmark goes there, whereas the format of an
  annotation tool goes in `spirit.importers`.
- `sources/` finds recordings on disk.

You can ignore `checks/`, `features/` and `demo/` unless you work on `spirit data check`, on
features in place of videos, or on the generated datasets.
"""
