from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from clickwise.features.coec import LONG_HALF_LIFE, PROVEN, RECENT_HALF_LIFE
from tests.features.folding import START, folded, happenings, random_log


def test_every_statistic_equals_a_plain_reference():
    log, learned, garbage, rows = random_log().drop("dwell"), defaultdict(list), np.zeros(2), []

    def counts(row, half_life):
        past = np.array(learned[row["ad"]]).reshape(-1, 4)
        return 0.5 ** ((row["now"] - past[:, 0]) / half_life) @ past[:, 1:]

    for kind, row, priors in happenings(log):
        shown, clicks, expected = counts(row, LONG_HALF_LIFE)
        if kind == "learn":
            garbage += (row["click"], row["prior"]) if shown < 2.5 else 0
            learned[row["ad"]].append((row["now"], 1, row["click"], row["prior"]))
            continue
        _, recent_clicks, recent_expected = counts(row, RECENT_HALF_LIFE)
        coec = (clicks + 2 * ((garbage[0] + 50) / (garbage[1] + 50) if shown < 2.5 else 1)) / (expected + 2)
        plain = {"impressions": 1 + shown, "clicks": 1 + clicks, "expected": 1 + expected, "coec": coec}
        plain |= {"ctr": (clicks + 2) / (shown + 2 / priors[1]), "garbage": 1 + (shown < 2.5)}
        plain |= {"recent_clicks": 1 + recent_clicks, "recent_expected": 1 + recent_expected}
        plain["recent_coec"] = (recent_clicks + 2 * coec) / (recent_expected + 2) / coec
        plain["mean_position_prior"] = ((expected / priors.overall + 2) / (shown + 2)) ** max(
            1 - (shown / PROVEN) ** 2, 0
        )
        rows.append({f"ad.{name}": np.log2(value) for name, value in plain.items()})
    expected = pl.DataFrame(rows)
    bing, fold = folded(log, "bing")
    # Only models of format 1 have this one.
    counters = next(feature for feature in fold.layout.features if feature.name == "ad.counters")
    stored = folded(log, "bing", changes={"features": (replace(counters, outputs=("ad.mean_position_prior",)),)})[0]
    found = bing.hstack(stored).select(expected.columns)
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.004)
    assert 0 < expected["ad.garbage"].mean() < 0.5 and expected["ad.impressions"].max() > np.log2(PROVEN)


def test_merged_and_weighted_rows_count_as_their_copies():
    times = START + 700 * np.arange(40)
    merged = pl.DataFrame({"time": times, "ad": "a", "impressions": 6, "click": 2})
    copies = pl.DataFrame({"time": np.repeat(times, 6), "ad": "a", "click": [1, 1, 0, 0, 0, 0] * 40})
    weighted = pl.DataFrame({"time": np.repeat(times, 2), "ad": "a", "click": [1, 0] * 40, "weight": [2, 4] * 40})
    for log in (merged, copies, weighted):
        last = folded(log.with_columns(page="time"), "bing")[0].select("ad.impressions", "ad.clicks").row(-1)
        assert last == pytest.approx(np.log2([1 + 6 * 38, 1 + 2 * 38]), abs=0.02)


def test_old_keys_are_dropped_so_that_state_levels_off():
    def kept(days):
        log = pl.DataFrame({"time": START + 3600 * np.arange(24 * days)}).with_row_index("ad")
        state = folded(log.with_columns(user="ad", click=pl.col("ad") % 9 == 0))[1].state()
        return [
            len(table["entries"])
            for table in (state["ad.counters"]["counts"], state["History"]["pasts"], state["ad.user_weight"]["means"])
        ]

    assert kept(80) == pytest.approx(kept(40), rel=0.02)
    assert kept(40)[0] == pytest.approx(24 * 14, rel=0.03)


@pytest.mark.parametrize(
    ("run", "settings", "first"),
    [(10, {}, 1), (1, {}, 2), (10, {"label_window": 5}, 6)],
    ids=["grouped", "mixed", "stated"],
)
def test_without_time_a_click_counts_as_soon_as_it_can(run, settings, first):
    log = pl.DataFrame({"query": [f"q{row // run}" for row in range(100)], "ad": "a", "click": [1, 0, 0, 0] * 25})
    found = folded(log, **settings)[0]["ad.coec"]
    assert (found[:first] == 0).all() and found[first] > 0
