"""From ingested rows to clean splits: what is dropped, why, and where the rest goes."""
