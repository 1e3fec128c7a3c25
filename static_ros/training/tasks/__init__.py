"""Training tasks: the batches, losses and validation of a stage."""
