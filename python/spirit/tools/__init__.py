"""Commands around the toolkit, which nothing in the core depends on.

`bench/` and `doctor/` measure and check a machine. `data_check.py` and `packing.py` are `spirit
data check` and `spirit data pack`, `share.py` prepares a model for the Hub, and `challenge.py` is
the entry point for the MultiBypassTriplets2026 challenge.
"""
