"""Datasets: their labels, their recordings and their splits.

A reader fills a `records.Dataset`, whose videos have their labels as `tracks.py`. `splits.py`
divides the videos, `recordings.py` opens them, and `sampling.py` matches their frames to their
labels. `corpus.py` does all of that for a config, and is what training is given.

A new benchmark goes in `readers/`, whereas the format of an annotation tool goes in
`spirit.importers`. The other files can be ignored until you work on their subject:

- Labels: `classes`, `clock`, `course`, `dates`, `run_lengths`, `stretches` and `tables`.
- Finding recordings on disk: `layout`, `unlabelled`, `joined`, `series`, `frame_links`, `copies`,
  `timeline` and `stores`.
- What is wrong with a dataset: `problems`, `checks`, `rates` and `origins`.
- Features in place of videos: `features`, `feature_checks` and `feature_origins`.
- The generated datasets: `demo/`.
"""
