"""Honest estimates: the folds, the one loop over them, metrics and their intervals."""
