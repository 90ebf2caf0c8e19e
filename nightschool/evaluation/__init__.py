"""Scoring a model on held-out problems."""
