"""Labels in memory, whichever files they came from.

`tracks.py` is the one form of labels: intervals in seconds. `classes.py` has the class lists, and
`clock.py` converts between frame numbers and seconds. The other files are small tools for those.
"""
