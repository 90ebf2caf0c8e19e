"""Driving DVC, which decides what is stale and stores the outputs."""
