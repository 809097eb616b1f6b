"""The analysts' pages: rendered on the server, from stored results, with no script."""
