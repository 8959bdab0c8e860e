"""A parser for the files of each annotation tool. Each returns a `LabelFile`."""
