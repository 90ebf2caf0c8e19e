"""Finding the answer in a response."""
