"""Models and losses for a program of your own: `load_model`, `create_model` and `create_loss`."""
