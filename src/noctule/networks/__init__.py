"""Pretrained networks: finding their weights, running them fast, and training on top of them."""
