"""Pretrained networks: their weights, running them fast, and training parts on top."""
