"""Honest estimates: splitting by patient, matching lesions, and intervals."""
