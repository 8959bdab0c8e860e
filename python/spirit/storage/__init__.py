"""Where things are stored: safe files, output folders, the cache and run folders.

- `files.py` reads within limits, and writes files that appear whole or not at all.
- `outputs.py` guards what a command may replace, by the folder's `manifest.py`.
- `runner.py` is the one loop over many recordings. A new command of that kind uses it.
- `cache/` holds what can be computed again, and `runs/` describes a run's folder.

The other files are details. `old_ledgers.py` only reads the output folders of earlier releases.
"""
