"""Merging, pruning and quantizing models."""
