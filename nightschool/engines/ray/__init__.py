"""The engine that spreads requests over the workers of a Ray cluster."""
