"""Finding recordings on disk: video files, folders of frames, and several files that are one.

`layout.py` finds the recordings of a dataset, and `arguments.py` those that a command is given.
`joined.py` and `series.py` deal with recordings in several parts, and `stores.py` packs frames into
the cache. The other files each serve one caller.
"""
