"""Validating a classifier, and predicting with one."""
