"""Synthetic views and clips: reprojected images, rendered scenes and moving objects."""
