"""Checking tables with Great Expectations."""
