import numpy as np
import polars as pl
import pytest

from tests.features.folding import START, folded, random_log

DAY = 86_400


def recency(seconds):
    return 23 - np.log2(4 + seconds)


def features(*rows):
    """Of these rows, each (seconds, user, ad, click, dwell), after enough others for the log to have a clock."""
    others = [(-1000 + second, None, "x", second % 2, None) for second in range(30)]
    log = pl.DataFrame([*others, *rows], ["time", "user", "ad", "click", "dwell"], orient="row")
    return folded(log.with_columns(pl.col("time") + START))[0][len(others) :]


@pytest.mark.parametrize("key", [("user",), ("user", "ad")])
def test_recency_and_dwell_equal_a_plain_reference(key):
    log = random_log()
    log = log.filter(pl.col("time").diff().fill_null(999) > 200)  # Every visit is over by the next page.
    time, last_dwell = pl.col("time"), pl.col("dwell").fill_nan(None).forward_fill().shift()
    since_click = time - pl.when("click").then(time).forward_fill().shift()
    plain = {
        "seen_lately": 23 - (4 + time - time.shift()).log(2),
        "clicked_lately": 23 - (4 + since_click).log(2),
        "last_dwell": (2 + last_dwell).log(2),
        "quick_back": (last_dwell < 20) * 0.5 ** (since_click / (2 * DAY)),
        "long_dwell": ((2 + last_dwell) / 22).log(2).clip(0, 4),
    }
    expected = log.select(**{f"{'*'.join(key)}.{name}": value.over(key).fill_null(0) for name, value in plain.items()})
    assert folded(log)[0].select(expected.columns).to_numpy() == pytest.approx(expected.to_numpy(), abs=0.005)
    assert all(column.max() > 0.5 for column in expected)


def test_a_click_counts_at_once_and_its_dwell_when_the_user_is_back():
    found = features((0, "u", "a", 1, 100), (50, "u", "a", 0, None), (101, "u", "a", 0, None))
    assert found["user.clicked_lately"].to_list() == pytest.approx([0, recency(50), recency(101)], abs=0.003)
    assert found["user.last_dwell"].to_list() == pytest.approx([0, 0, np.log2(102)], abs=0.003)


def test_unknown_dwell_is_not_a_dwell_of_zero():
    found = features((0, "u", "a", 1, None), (1, "v", "a", 1, 0), (9, "u", "a", 0, None), (10, "v", "a", 0, None))
    assert found["user.quick_back"][2:].to_list() == pytest.approx([0, 1], abs=0.001)


def test_the_last_clicked_ad_is_marked():
    found = features((0, "u", "a", 1, 30), (60, "u", "b", 1, 30), (120, "u", "a", 0, None), (120, "u", "b", 0, None))
    assert found["user*ad.last_clicked"].to_list() == [0, 0, 0, 1]


def test_anonymous_rows_share_no_history():
    found = features((0, None, "a", 1, 5), (60, None, "a", 0, None), (99, "u", "a", 0, None))
    assert not found.select(pl.selectors.starts_with("user")).to_numpy().any()


def test_an_idle_user_expires_but_a_silence_of_the_whole_stream_is_a_day():
    daily = [(day * DAY, "other", "a", 0, None) for day in range(1, 20)]
    assert features((0, "u", "a", 0, None), *daily, (20 * DAY, "u", "a", 0, None))["user.seen"][-1] == 0
    after_silence = features((0, "u", "a", 0, None), (200 * DAY, "u", "a", 0, None))
    assert after_silence["user.seen_lately"][-1] == pytest.approx(recency(DAY), abs=0.003)
