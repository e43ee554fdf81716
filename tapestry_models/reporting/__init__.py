"""Reporting errors: measured in a donor season and applied to the training inputs of other seasons."""
