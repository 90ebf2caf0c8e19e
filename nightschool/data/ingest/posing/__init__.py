"""Making the question, the reference and the solution that each grader needs from a row."""
