"""Scoring responses with a trained scorer, searching with it, and labelling steps for it."""
