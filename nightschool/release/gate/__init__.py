"""The promotion gate, which compares a candidate with the champion."""
