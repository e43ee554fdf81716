"""Surveillance data as arrays: archives, panels, folds, training data and the view of a round."""
