"""Classify a whole file: survey it, gather into a journal, and decide afterwards."""
