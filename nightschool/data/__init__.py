"""From the user's files to the tables of problems that the stages read."""
