"""An OpenAI-compatible server for one model at a time."""
