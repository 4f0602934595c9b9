from datetime import UTC, datetime
from itertools import islice

import pytest

from glioflow.errors import InputError
from glioflow.orchestration.scheduling.cron import CronExpression

MONDAY = datetime(2026, 3, 23, tzinfo=UTC)


def list_times(text, zone="UTC", count=1):
    return [
        f"{time:%a %d %H:%M%z}"
        for time in islice(CronExpression(text, zone).iterate_times(MONDAY), count)
    ]


@pytest.mark.parametrize("sunday", ["0", "7", "sun"])
def test_cron_accepts_each_spelling_of_sunday(sunday):
    assert list_times(f"0 2 * * {sunday}") == ["Sun 29 02:00+0000"]


def test_cron_time_in_daylight_saving_gap_is_postponed():
    assert list_times("30 2 * * 0", "Europe/Berlin", 2) == [
        "Sun 29 03:00+0200",
        "Sun 05 02:30+0200",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 2 * * 0", "0 0 2 * * 0"),
        ("*/5 1 2 jul wed", "0 */5 1 2 jul wed"),
        ("0 2 * * 5-7", "0 0 2 * * 0,5,6"),
    ],
)
def test_kubeflow_expression_has_six_fields_and_no_weekday_7(text, expected):
    assert CronExpression(text, "UTC").kubeflow_expression == expected


@pytest.mark.parametrize(
    ("text", "zone", "message"),
    [
        ("0 0 2 * * 0", "UTC", "6 fields, not 5"),
        ("0 25 * * *", "UTC", "Bad hour"),
        ("0 2 31 2 *", "UTC", "Bad day-of-month"),
        ("0 2 L * *", "UTC", "standard cron lacks"),
        ("0 2 * * 0", "Berlin", "Unknown time zone Berlin"),
    ],
)
def test_cron_rejects_invalid_input(text, zone, message):
    with pytest.raises(InputError, match=message):
        CronExpression(text, zone)
