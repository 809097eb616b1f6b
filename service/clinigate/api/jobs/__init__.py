"""Validating a model on an uploaded cohort, as a job in the background."""
