"""Keeps Ray from contacting anything that the settings do not name. Uses Ray's private names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.node import Node


def confine_driver() -> None:
    # Ray would swap 127.0.0.1 for the address that a socket aimed at a public DNS server gets.
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Under `uv run`, it would copy the whole workspace to each node and install packages there.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False


@contextmanager
def confined_head() -> Iterator[None]:
    """Make a Ray node started in this context listen on loopback only, with no dashboard.

    The dashboard's process queries three cloud providers' metadata services, even with the
    dashboard and the usage statistics turned off, so it must not start at all.
    """
    confine_driver()
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    with patch.object(Node, "start_api_server"):
        yield
