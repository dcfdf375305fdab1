"""A label sheet or class folders to `Cohort`, and the audit of what it holds."""
