"""The `table` format: spreadsheets and annotation tools' files become tracks.

table.py is the reader, and goes through these steps:

1. files.py finds the label files. A parser in formats/ or spreadsheets/ gives each one's intervals,
   column by column, as a `LabelFile`. A new label format is a module in formats/.
2. columns.py says which columns hold which track.
3. tracks.py makes a `Track` for each video and annotator, with marks.py for labels without an end
   and timing.py for frame numbers.
4. annotators.py and reviews.py make one track of all those that a video has.
5. class_lists.py numbers the classes, and facts.py reads what videos.csv says of each video.

Where a file can be read in two ways that give different labels, a step raises a question, with the
setting for each answer (answers.py). What the files decide goes into `Dataset.settled`, and from
there into the config that init.py writes.
"""
