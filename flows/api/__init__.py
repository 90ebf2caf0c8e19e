"""What the commands do, as functions, and `nightschool.Workspace`, which offers them to Python."""
