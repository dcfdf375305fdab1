"""Finding lesions: candidates, their features, learning from few examples, outlines and
matching.
"""
