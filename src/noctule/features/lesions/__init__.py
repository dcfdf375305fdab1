"""Finding lesions: candidates, their features, hard negatives, outlines and matching."""
