"""What every other package agrees on: inputs, manifests, plans, settings and errors."""
