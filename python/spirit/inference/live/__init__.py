"""Frames from a capture device or a pipe, for a model that may not keep up with them.

`session.py` is `spirit live`. `source.py` decodes the frames, `timing.py` picks the samples among
them, and `feed.py` drops those that come too late.
"""
