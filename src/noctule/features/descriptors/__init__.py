"""The MS paper's hand-made image processing, on square grey images in [0, 1]."""
