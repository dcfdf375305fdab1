"""Identify the patient of each scan by collecting clues and combining them."""
