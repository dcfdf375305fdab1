"""ELMs joined with searches, as plain functions for the recipes and the estimators."""
