"""A parser for the files of each annotation tool. Each returns a `LabelFile`.

A new label format is a module here with a function `read`, and a branch in `files._parse_export`
that recognises its files. `via.py` is a short one to copy. A parser only reports the intervals that
a file holds, and the steps that make tracks of those are shared.
"""
