"""The `reasoning_gym` grader."""
