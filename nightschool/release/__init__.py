"""Deciding whether a model replaces the champion, and publishing it."""
