"""Hiding the frames in which the scope is out of the body, in pictures that are passed on."""
