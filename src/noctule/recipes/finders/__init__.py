"""Lesion finders. `recipe.py` says what each provides."""
