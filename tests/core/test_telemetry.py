import os
from unittest.mock import patch

import pytest

from nightschool.core.telemetry import LOOPBACK, disable_telemetry

OURS = ",".join(LOOPBACK)
PROXY = {"HTTPS_PROXY": "http://proxy.invalid"}


@pytest.mark.parametrize(
    ("given", "lower", "upper"),
    [
        ({}, None, None),
        (PROXY, OURS, OURS),
        (PROXY | {"NO_PROXY": "a, b"}, f"a,b,{OURS}", f"a,b,{OURS}"),
        (PROXY | {"no_proxy": "a", "NO_PROXY": "localhost"}, f"a,{OURS}", OURS),
        (PROXY | {"no_proxy": "*"}, "*", "*"),
    ],
)
def test_loopback_joins_the_users_own_exceptions_to_the_proxy(given, lower, upper):
    with patch.dict(os.environ, given, clear=True):
        disable_telemetry()
        disable_telemetry()  # As in each process that a run starts.
        assert [os.environ.get(name) for name in ("no_proxy", "NO_PROXY")] == [lower, upper]
