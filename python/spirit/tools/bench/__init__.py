"""Measurements behind `spirit bench`."""
