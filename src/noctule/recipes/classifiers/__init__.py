"""Our classifier and its peers. `base.py` says what every classifier provides."""
