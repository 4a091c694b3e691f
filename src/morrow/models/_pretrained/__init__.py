"""Models that others trained, and the weights that they need."""
