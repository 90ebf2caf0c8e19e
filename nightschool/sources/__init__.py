"""From the user's files, buckets and hub data sets to problems.

`catalogue` finds what the settings name. `reading` opens each and hands it to its format's reader,
whose rows `conversion` makes into problems. `ledger` accounts for every row.
"""
