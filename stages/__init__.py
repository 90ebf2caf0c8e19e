"""One module per DVC stage.

Each has a function `run`, whose parameters are named for the sections of params.yaml that it reads.
The stage table in core/stages.py lists those, and a stage is given no setting that is not pinned.
"""
