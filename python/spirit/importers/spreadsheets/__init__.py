"""Tables that people make, as text or as workbooks.

`sheets.py` turns a table into a `LabelFile`. A new name for a column of times goes in `headers.py`,
a new way to write a time in `times.py`, and a new unit in `units.py`.
"""
