"""Standard five-field cron: minute, hour, day, month and weekday, with Sunday as 0 or 7."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from glioflow.errors import InputError

_USAGE_HINT = (
    'Expected minute, hour, day, month and weekday, such as "0 2 * * 0" for Sundays at 02:00.'
)


@dataclass(frozen=True)
class CronExpression:
    text: str
    timezone: str

    def __post_init__(self) -> None:
        if len(fields := self.text.split()) != 5:
            raise InputError(f'"{self.text}" has {len(fields)} fields, not 5. {_USAGE_HINT}')
        if re.search("[LW#]", fields[2] + fields[4].upper().replace("WED", ""), re.IGNORECASE):
            raise InputError(
                f'"{self.text}" uses L, W or #, which standard cron lacks. {_USAGE_HINT}'
            )
        try:
            next(self.iterate_times(datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f'"{self.text}": {str(error) or "No date matches"}. {_USAGE_HINT}'
            ) from error
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(
                f"Unknown time zone {self.timezone}. Expected a name such as UTC or Europe/Berlin."
            ) from error

    def __str__(self) -> str:
        return f'"{self.text}": {self.description}'

    @property
    def description(self) -> str:
        return CronSim(self.text, datetime.now()).explain()

    def iterate_times(self, after: datetime) -> Iterator[datetime]:
        return CronSim(self.text, after.astimezone(ZoneInfo(self.timezone)))

    @property
    def kubeflow_expression(self) -> str:
        """The expression in KFP's format, which starts with seconds and has no weekday 7."""
        *fields, weekday = self.text.split()
        if "7" in weekday and not weekday.startswith("*"):
            days = CronSim(self.text, datetime.now()).weekdays
            weekday = ",".join(str(day) for day in range(7) if day in days or day + 7 in days)
        return " ".join(["0", *fields, weekday])
