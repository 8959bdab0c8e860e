"""Ontologies, one reader per format, splits and checks. Every reader gives `records.Video`."""
