"""The checks that `doctor` makes, and that `run` makes before its stages."""
