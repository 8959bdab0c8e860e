"""One run from start to end (`run.py`), and sweeps of them."""
