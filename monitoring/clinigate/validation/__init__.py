"""The test of a model on a site's own patients, and its verdict."""
