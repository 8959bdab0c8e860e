"""`spirit summary`: how long each phase, step or event lasts, over the cases of a study."""
