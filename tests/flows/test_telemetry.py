"""Prefect's server reports to its makers unless told not to. None is started here."""

import sys

from nightschool.core.telemetry import NO_TELEMETRY

ASK_PREFECT = """
from prefect.settings import get_current_settings
print(get_current_settings().server.analytics_enabled)
"""

OUR_COMMAND = """
import contextlib, sys
from nightschool.flows.cli import main
sys.argv = ["nightschool", "--help"]
with contextlib.suppress(SystemExit):
    main()
"""


def test_any_program_that_a_test_starts_has_analytics_off(empty):
    assert empty(sys.executable, "-c", ASK_PREFECT).stdout == "False\n"


def test_our_command_turns_analytics_off_by_itself(empty, monkeypatch):
    for name in NO_TELEMETRY:
        monkeypatch.delenv(name)
        del empty.environment[name]
    assert empty(sys.executable, "-c", OUR_COMMAND + ASK_PREFECT).stdout.endswith("\nFalse\n")
