"""Finding, loading and saving models, and turning conversations into their tokens."""
