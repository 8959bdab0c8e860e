"""Sequence models, which read the features of a whole video, one for each sample.

A new one is a file here with a subclass of `base.SequenceModel`, and a line in `SEQUENCE_MODELS`
in `config/plugins/registries.py`. `gru.py` is a short one to copy. `hmm/` is the hidden Markov
model that `spirit init` chooses for phases.
"""
