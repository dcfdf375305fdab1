"""Who each scan belongs to: the clues to that, and how they are joined."""
