"""Validating a model without a terminal: upload a cohort, confirm its columns, and read the verdict."""
