"""Models over the features of a whole video, one feature per second."""
