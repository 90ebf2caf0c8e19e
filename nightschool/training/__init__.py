"""The trainers, each a thin layer over TRL or transformers."""
