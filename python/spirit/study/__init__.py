"""A clinical study: labelling, review, hiding, clips, doubts, summaries and agreement."""
