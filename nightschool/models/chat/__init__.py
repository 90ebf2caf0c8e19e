"""Chat templates, which turn conversations into tokens and tokens into replies."""
