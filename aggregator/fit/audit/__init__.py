"""Measure the decisions against random true labels, each scored by a model that left it out."""
