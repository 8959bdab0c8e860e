"""`spirit doctor`: what this installation is, and which tuned paths work on this machine.

`facts.py` describes the machine. A new check for `--run` goes in `checks.py`.
"""
