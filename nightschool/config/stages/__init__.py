"""The settings of the stages, from ingest to evaluate."""
