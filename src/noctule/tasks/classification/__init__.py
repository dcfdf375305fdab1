"""Classification: each case has one label, out of two or more unordered classes."""
