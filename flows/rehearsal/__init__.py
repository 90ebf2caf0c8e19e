"""`nightschool rehearse`: the whole graph on a few rows, and an estimate of the full run."""
