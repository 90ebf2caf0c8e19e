"""The `sql` grader, which compares the rows that two queries return."""
