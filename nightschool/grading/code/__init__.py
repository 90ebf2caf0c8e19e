"""The `code` grader, which runs a Python program against its tests."""
