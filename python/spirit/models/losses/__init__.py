"""Supervised losses, which `train.loss` chooses among."""
