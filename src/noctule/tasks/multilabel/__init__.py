"""Several findings: each is present, absent or unknown, whatever the others are."""
