"""Deciding whether a response answers a problem."""
