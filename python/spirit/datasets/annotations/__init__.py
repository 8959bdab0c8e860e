"""Label files of spreadsheets and annotation tools, for the `table` format.

files.py finds them, and a parser for each kind gives a `rows.LabelTable`. columns.py says which of
its columns hold which labels, intervals.py puts its rows in whole seconds, and labels.py turns
those into class lists and one label per second.
"""
