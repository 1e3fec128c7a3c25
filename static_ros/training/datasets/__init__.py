"""Training data: real frames, pseudo-labelled images, rendered views and clips."""
