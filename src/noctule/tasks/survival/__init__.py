"""Time to an event, of which some cases are censored: they left the study before it."""
