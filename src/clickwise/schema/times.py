"""What a time is, in files and in requests alike: microseconds since 1970 UTC."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from time import time_ns
from zoneinfo import ZoneInfo

from clickwise.schema.roles import SECOND

EPOCH, MICROSECOND, HOUR = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1), 3_600 * SECOND
EARLIEST, TOO_LATE = ((datetime(year, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND for year in (1900, 2200))
# Before this, a number is more likely in a unit or from an epoch that we do not know, such as .NET's ticks.
FIRST_GUESSED = (datetime(1997, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
# No true time is further ahead of this machine's clock.
MAX_FUTURE = HOUR


def now() -> int:
    return time_ns() // 1000


def zone_named(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


def is_in_future(time: int) -> bool:
    return time > now() + MAX_FUTURE


@lru_cache(16)
def _iso_second(seconds: int) -> str:
    return (EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")


def iso_time(time: int) -> str:
    seconds, micros = divmod(int(time), SECOND)
    return f"{_iso_second(seconds)}.{str(micros).zfill(6)}Z" if micros else f"{_iso_second(seconds)}Z"


def from_iso(text: str, zone: tzinfo) -> int:
    """A request's time, which is in `zone` unless it has an offset. `io/times.py` reads the many forms of logs."""
    moment = datetime.fromisoformat(text.strip())
    time = ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - EPOCH) // MICROSECOND
    if not EARLIEST <= time < TOO_LATE:
        raise ValueError(f"{text} is not between 1900 and 2199.")
    return time
