"""Classifiers. `recipe.py` says what each provides."""
