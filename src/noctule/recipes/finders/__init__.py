"""Our lesion finders. `base.py` says what every finder provides."""
