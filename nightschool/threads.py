"""Keeps PyTorch usable on a machine that is also doing something else."""

import os


def share_cores() -> None:
    """Call before importing torch.

    OpenMP's threads wait for each other by spinning for milliseconds. When another program has
    one of the cores, every small operation then waits that long, and a stage takes ten times as
    long or more. A short spin still bridges the gaps between operations.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
