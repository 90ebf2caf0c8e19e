"""What `nightschool init` puts in a new workspace, from a recipe or from a look at the data."""
