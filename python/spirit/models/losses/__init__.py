"""Supervised losses, which `train.loss` chooses among, and the terms of other objectives.

A new loss is a subclass of `base.Loss`, and a line in `LOSSES` in `config/plugins/registries.py`.
`cross_entropy.py` has the papers' losses, and `binary.py` the baselines'. `distillation.py` and
`contrast.py` have terms that the objectives in `training/objectives/` call.
"""
