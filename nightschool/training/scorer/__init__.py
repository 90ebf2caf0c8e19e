"""Training a scorer on labelled responses."""
