"""Guessing a plan from a file, for a person to confirm."""
