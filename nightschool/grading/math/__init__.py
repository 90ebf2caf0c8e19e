"""The `math` grader, which compares numbers and expressions by value."""
