"""TOML configs: their schema, and how files and overrides become the settings of a run.

Start with `schema.py`, which declares every key. A new key goes there, and `make docs` copies its
docstring into the reference. `settings.py` reads files and `--set`, `recipes/` turns short keys
into stages, and `plugins/` finds a part by its name. A new head, loss or other part gets its short
name in `plugins/registries.py`.

`sweeps.py` and `experiments.py` matter only for configs of several runs, and `mistakes.py` only
words the errors.
"""
