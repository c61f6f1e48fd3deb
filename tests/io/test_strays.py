from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig

OLD, FUTURE, NOW = datetime(2020, 3, 1, tzinfo=UTC), datetime(2136, 1, 1, tzinfo=UTC), datetime.now(UTC)
DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)


def run(start, count=3000, step=MINUTE, each=1):
    return [start + index * step for index in range(count) for _ in range(each)]


CASES = {
    "one in the future": (run(OLD), [FUTURE]),
    "a third in the future": (run(OLD), run(FUTURE, 1500)),
    "hours ahead of now": (run(NOW - 3000 * MINUTE), [NOW + 300 * MINUTE]),
    "days after an old log": (run(OLD), [OLD + 5 * DAY]),
    "several, far apart": (run(OLD), [OLD + 90 * DAY, OLD + 900 * DAY, FUTURE]),
    "a pile on one date": (run(OLD), [OLD + 400 * DAY] * 100),
    "one client a year ahead": (run(OLD), run(OLD + 365 * DAY, 30, 100 * MINUTE)),
    "after a tiny log": (run(OLD, 5), [OLD + 400 * DAY]),
    "after a real gap": (run(OLD) + run(OLD + 60 * DAY, 100), [OLD + 100 * DAY]),
    "after a log in the future": (run(FUTURE), [FUTURE + 400 * DAY]),
    "after whole days": (run(OLD, 30, DAY, 100), [OLD + 90 * DAY]),
    "none: a gap": (run(OLD) + run(OLD + 400 * DAY), []),
    "none: a gap just before the end": (run(OLD) + run(OLD + 60 * DAY, 25), []),
    "none: wholly in the future": (run(FUTURE), []),
    "none: on into the future": (run(NOW - 2500 * MINUTE), []),
    "none: one row long before": ([OLD, *run(FUTURE)], []),
    "none: weeks": (run(OLD, 50, 7 * DAY), []),
    "none: whole days with a gap": (run(OLD, 30, DAY, 100) + [OLD + 90 * DAY] * 100, []),
}


@pytest.mark.parametrize("memory", [2**30, 40_000])
@pytest.mark.parametrize("case", CASES)
def test_strays_are_left_out_and_named(case, memory, caplog):
    good, strays = CASES[case]
    with open_log(pl.DataFrame({"time": strays + good, "click": 0}), LogConfig(), memory=memory) as log:
        times = pl.concat(log.chunks(500))["time"].cast(pl.Datetime("us", "UTC"))
        assert times.to_list() == good and log.rows == len(good)
    assert (f"Left out {len(strays):,} rows" in caplog.text and "row 1," in caplog.text) == bool(strays)
