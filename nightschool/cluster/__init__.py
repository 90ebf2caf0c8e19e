"""Joining a Ray cluster, and deciding which of its nodes does what."""
