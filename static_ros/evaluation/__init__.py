"""Evaluation protocols, the report and the benchmark."""
