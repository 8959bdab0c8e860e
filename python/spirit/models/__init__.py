"""Backbones, heads, sequence models and losses, and the weights file that holds a whole model.

Start with `recogniser.py`, which assembles a model from its parts: a backbone, the pooling in
`tokens.py`, a head and, for some tracks, a sequence model. The paper's head is `heads/spirit/`.

A new head goes in `heads/`, a sequence model in `sequence/`, a loss in `losses/` and a backbone in
`backbones/`. All but a backbone also get a short name in `config/plugins/registries.py`.

`create.py` makes a config's model, and `library/` offers it as an ordinary `nn.Module`.
`weights.py` and `card.py` save and load it. To work on a model, you can ignore `pretrained/`,
`migrations.py`, `identity.py`, `transfer.py` and `causality.py`.
"""
