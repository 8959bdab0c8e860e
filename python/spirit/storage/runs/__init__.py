"""Run folders: what they hold, and when one may be resumed."""
