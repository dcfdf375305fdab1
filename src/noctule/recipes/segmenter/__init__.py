"""The recipe `segment`: a small U-Net with pretrained context, which plans its own scale."""
