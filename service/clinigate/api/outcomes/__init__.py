"""Taking outcomes, and saying which are due."""
