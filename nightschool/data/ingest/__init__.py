"""Turning rows into problems, and setting aside the rows that cannot be used."""
