"""`spirit doctor`: what this installation is, and which tuned paths work on this machine."""
