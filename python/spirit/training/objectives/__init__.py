"""The training methods: what a stage minimises, and on which batches.

A new one is a file here with a subclass of `base.Objective` or `supervised.Supervised`, and a line
in `OBJECTIVES` in `config/plugins/registries.py`. The SPIRIT paper needs only `supervised.py` and
`distillation.py`.
"""
