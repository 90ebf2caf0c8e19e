"""Model folders, and the operations that make one model from another."""
