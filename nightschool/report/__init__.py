"""The metrics and the page that end a run."""
