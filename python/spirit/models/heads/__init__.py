"""Heads, which turn the tokens of distinct frames and an index of clips into logits.

A new head is a file here with a subclass of `base.Head`, and a line in `HEADS` in
`config/plugins/registries.py`. `clip.py` is a short one to copy. `spirit/` is the paper's head.
`readout.py` and `options.py` hold what several heads share, and every other file is one head.
"""
