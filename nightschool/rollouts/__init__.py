"""Sampling episodes from a model and grading them: policies, environments, tools and judges."""
