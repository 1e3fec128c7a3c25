"""Training: labels, augmentation, losses and the loop."""
