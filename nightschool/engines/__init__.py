"""Samplers behind one interface."""
