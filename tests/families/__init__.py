"""A tiny random model of each family in docs/models.md, taken through every stage."""
