"""ELMs joined with searches: plain functions for the recipes, and scikit-learn estimators
on them.
"""
