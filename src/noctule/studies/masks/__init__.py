"""Validating a lesion finder, and predicting with one."""
