"""The one way from inputs to a risk."""
