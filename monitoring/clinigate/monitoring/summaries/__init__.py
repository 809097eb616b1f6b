"""From a window's predictions to sums that can be stored and pooled."""
