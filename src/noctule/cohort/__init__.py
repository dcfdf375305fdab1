"""Load a label sheet or class folders as a `Cohort`, and audit its content."""
