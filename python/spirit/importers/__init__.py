"""Label files of spreadsheets and annotation tools, for the `table` format.

files.py finds them, and a parser for each kind gives a `rows.LabelTable`. columns.py says which of
its columns hold which track. labellings.py takes each video's labels from it, with marks.py for
rows without an end and timing.py for frame numbers. annotators.py and reviews.py make one labelling
of all that a video has, and labels.py turns those into class lists and tracks.

Where a file can be read in two ways that give different labels, each step raises a question, with
the setting for each answer. What the files do decide goes into `Dataset.settled`, for `init`.
"""
