"""`nightschool sweep`: combinations of settings, run as DVC experiments and ranked on dev."""
