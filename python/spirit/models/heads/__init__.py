"""Heads: the tokens of distinct frames, and an index of clips, in; logits out."""
