"""`static-ros bench`: speed and memory on this machine."""
