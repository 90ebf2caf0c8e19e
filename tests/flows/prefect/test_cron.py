"""Schedules as Prefect reads them. Each test has a process of its own, which may import it."""

import json
import sys

import pytest

NEXT_NIGHTS = """
import json, sys
from datetime import UTC, datetime
from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError
from nightschool.flows.prefect.cron import next_nights

schedules = [parse_settings({"nightly": each}, "").nightly for each in json.loads(sys.argv[1])]
assert "prefect" not in sys.modules
for nightly in schedules:
    try:
        nights = next_nights(nightly, 4, datetime(2027, 1, 1, 12, tzinfo=UTC))
        print(*(f"{night:%a-%d-%H}" for night in nights))
    except InputError as error:
        print(error)
"""

EXPECTED = {
    # Odd days and weekdays both fire. Classic cron would fire only on odd weekdays.
    ("0 2 */2 * 1-5", "UTC"): "Sun-03-02 Mon-04-02 Tue-05-02 Wed-06-02",
    ("0 2 * * *", "Asia/Tokyo"): "Sat-02-02 Sun-03-02 Mon-04-02 Tue-05-02",
    ("0 2 * * L5", "UTC"): "Fri-29-02 Fri-26-02 Fri-26-02 Fri-30-02",
    ("0 2 * * 5L", "UTC"): "write L5.",
    ("61 2 * * *", "UTC"): "nightly.cron, which is '61 2 * * *'",
    ("0 2 30 2 *", "UTC"): "a day that exists",
    ("H 2 * * *", "UTC"): "nightly.cron",
    ("0 2 * * */0", "UTC"): "nightly.cron",
}


def test_a_schedule_gives_prefects_nights_or_an_error_with_the_cure(empty):
    schedules = [{"cron": cron, "timezone": zone} for cron, zone in EXPECTED]
    lines = empty(sys.executable, "-P", "-c", NEXT_NIGHTS, json.dumps(schedules)).stdout
    for line, expected in zip(lines.splitlines(), EXPECTED.values(), strict=True):
        assert expected in line


@pytest.mark.slow
def test_nightly_and_doctor_refuse_what_prefect_would(new):
    new.append("params.yaml", "nightly: {cron: 0 2 * * 5L, port: 0}\n")
    assert "L5" in new("nightschool", "nightly", status=2).stderr
    assert not (new.root / "logs/prefect.log").exists()
    rows = new("nightschool", "doctor", status=1).stdout.splitlines()
    assert [row.split()[1] for row in rows if row.startswith("failed")] == ["schedule"]
