"""The hidden Markov model of phases, which docs/reference/phase-model.md explains.

`model.py` joins the emissions of `emissions.py` to the Markov chain of `chain.py`. `exemplars.py`
prepares a frozen backbone's features for the emissions, and `familiarity.py` finds the frames that
are not part of an operation. `version_3.py` only runs weights that earlier releases stored.
"""
