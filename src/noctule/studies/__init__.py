"""One recipe on one cohort, from features to results. There is a kind for each kind of recipe."""
