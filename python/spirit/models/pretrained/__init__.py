"""Other people's weights: finding, downloading and reading them.

`downloads.py` says whether published weights can be had, and how to get them if not.
`revisions.py` pins each download to one revision for the length of a run. `checkpoints.py` reads
another project's checkpoint without running its code, and `text.py` encodes the class prompts.
"""
