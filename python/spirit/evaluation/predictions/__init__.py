"""Prediction files: what inference writes and evaluation reads. Imports no torch."""
