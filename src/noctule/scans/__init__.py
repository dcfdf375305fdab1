"""Files to `Scan`. Each format's conventions are converted here, once."""
