"""When the nights fall, as worked out by the code that fires them on Prefect's server."""

import asyncio
import re
from datetime import datetime

from nightschool.config.nightly import NightlySettings
from nightschool.core.errors import InputError


def next_nights(
    nightly: NightlySettings, count: int = 1, start: datetime | None = None
) -> list[datetime]:
    """The first nights from `start`, or from now. Raises InputError if there would be none."""
    from prefect.server.schemas.schedules import CronSchedule

    try:
        schedule = CronSchedule(cron=nightly.cron, timezone=nightly.timezone)
        return list(asyncio.run(schedule.get_dates(count, start)))
    except (KeyError, ValueError):  # The first is for a time zone that Prefect lacks.
        cure = "Give minute, hour, day, month and weekday, as in '0 2 * * *', for a day that exists"
        if last := re.search(r"(\d)L$", nightly.cron, re.IGNORECASE):
            cure = f"For the last such weekday of the month, write L{last[1]}"
        raise InputError(
            f"Prefect finds no night in nightly.cron, which is {nightly.cron!r} in "
            f"{nightly.timezone}. {cure}."
        ) from None
