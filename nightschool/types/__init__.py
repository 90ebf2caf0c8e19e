"""The values that pass between the layers: problems, samples and verdicts."""
