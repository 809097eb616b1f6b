"""Timed measurements, which come in a long table beside the cohort."""
