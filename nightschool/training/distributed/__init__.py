"""Training one model on several processes."""
