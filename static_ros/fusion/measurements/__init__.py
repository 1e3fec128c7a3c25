"""One noise model and one gate for each source of depth."""
