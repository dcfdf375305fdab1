"""The ELMs and the feature selector as scikit-learn estimators."""
