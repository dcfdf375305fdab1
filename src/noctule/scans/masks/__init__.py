"""Read masks, align them with their scans, and write them."""
