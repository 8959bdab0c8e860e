"""Frames from a capture device or a pipe, for a model that may not keep up with them."""
