"""One module per DVC stage.

Each has a function `run`. Its parameters after `workspace` are named for the sections of
params.yaml that it reads, and exactly those are pinned, so no stage can use an unpinned setting.
"""
