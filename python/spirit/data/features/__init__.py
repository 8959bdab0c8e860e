"""Features that the user already has, which stand in for recordings (`data.features`).

`files.py` reads them, `checks.py` checks them against the labels, and `origins.py` reads what a
file of `spirit features` says of its encoder.
"""
