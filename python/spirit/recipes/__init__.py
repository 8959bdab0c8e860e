"""How a model is taught: stages in order, each a few lines on the training loop."""
