"""Deduplicating, decontaminating and splitting the problems."""
