"""The rules of docs/architecture.md, on whole models: features, network and calibrator together."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clickwise
from clickwise.api.scoring import Seen, score_log
from tests.features.folding import START, folded

GAPS = st.sampled_from([0, 0, 1, 30, 599, 600, 601, 7200, 90_000])
ROW = st.tuples(st.integers(0, 4), st.booleans(), st.sampled_from([0, 5, 700, 5000]), st.sampled_from([None, 3, 900]))
PAGES = st.lists(st.tuples(GAPS, st.integers(0, 3), st.lists(ROW, min_size=1, max_size=4)), min_size=2, max_size=25)


@pytest.fixture(scope="module")
def past(early_log):
    return early_log[:6000]


@pytest.fixture(scope="module")
def gru(past):
    return clickwise.train(past, model="gru")


def log_of(pages, past):
    """Pages that follow the training log, with a few of its users and ads. User 0 is anonymous."""
    users, rows, time = [None, *past["user"].drop_nulls().unique(maintain_order=True)[-3:]], [], past["time"][-1]
    time += timedelta(seconds=1)
    for page, (gap, user, ads) in enumerate(pages):
        time += timedelta(seconds=gap)
        for place, (ad, click, delay, dwell) in enumerate(ads):
            row = {"page": f"new{page}", "time": time, "user": users[user], "position": f"ML-{place + 1}"}
            row |= {"click": click, "click_time": time + timedelta(seconds=delay), "dwell": dwell}
            rows.append(past.row(-1 - ad, named=True) | row)
    return with_clicks(pl.DataFrame(rows, past.schema), pl.col("click"))


def with_clicks(log, clicks):
    clicked = pl.col("click") > 0
    log = log.with_columns(click=clicks)
    return log.with_columns(click_time=pl.when(clicked).then(pl.coalesce("click_time", "time")))


@settings(max_examples=40)
@given(PAGES, st.data())
def test_a_click_changes_no_score_of_its_own_time_or_before(gru, past, pages, data):
    log = log_of(pages, past)
    row = data.draw(st.integers(0, len(log) - 1))
    flipped = with_clicks(log, (pl.col("click") > 0) ^ (pl.int_range(pl.len()) == row))
    happens = log["click_time"][row] or log["time"][row]
    unaffected = (log["time"] <= happens).to_numpy()
    assert (gru.predict(log)[unaffected] == gru.predict(flipped)[unaffected]).all()


@settings(max_examples=40)
@given(PAGES, st.integers(1, 12), st.booleans())
def test_any_chunking_gives_the_same_scores(gru, past, pages, chunk_rows, with_positions):
    log, stream = log_of(pages, past), gru.start()
    log = log if with_positions else log.drop("position")
    with gru.open(log) as opened:
        parts = score_log(stream, opened, Seen(stream, opened, ()), False, chunk_rows=chunk_rows)
        assert (np.concatenate([part.prediction.pclick for part in parts]) == gru.predict(log)).all()


@settings(max_examples=25)
@given(PAGES, st.integers(1, 24))
def test_a_restored_state_goes_on_as_if_nothing_had_happened(gru, past, pages, stop):
    log = log_of(pages, past)
    first, rest = log.filter(early := pl.col("time") <= log["time"][stop % len(log)]), log.filter(~early)
    gru.catch_up(stream := gru.start(), first)
    (restored := gru.start()).restore(stream.state())
    with gru.open(log) as opened:
        found = [
            [
                part.prediction.pclick.tolist()
                for part in score_log(each, opened, Seen(each, opened, ()), False)
                if not part.in_sample
            ]
            for each in (stream, restored)
        ]
    assert found[0] == found[1] and sum(map(len, found[0])) == len(rest)


@settings(max_examples=25)
@given(PAGES, st.randoms(use_true_random=False))
def test_without_positions_the_order_within_a_page_changes_nothing(gru, past, pages, random):
    log = log_of(pages, past).drop("position").with_columns(click=0, click_time=None).with_row_index()
    log = log.filter(pl.col("time") < log["time"][0] + timedelta(seconds=600))  # Learners do take rows in order.
    shuffled = log.with_columns(draw=pl.Series([random.random() for _ in range(len(log))]))
    shuffled = shuffled.sort(pl.col("page").rle_id(), "draw")
    assert gru.predict(shuffled) == pytest.approx(gru.predict(log)[shuffled["index"]], rel=1e-4)


@settings(max_examples=25)
@given(PAGES)
def test_candidates_are_scored_as_if_first_and_alone_and_scoring_changes_nothing(gru, past, pages):
    log = log_of(pages, past)
    alone = log.with_columns(page=pl.int_range(pl.len()), position=pl.lit("ML-1"))
    assert (gru.predict(log, position="ML-1", frozen=True) == gru.predict(alone, frozen=True)).all()
    assert gru.predict(log.reverse(), frozen=True)[::-1].tolist() == gru.predict(log, frozen=True).tolist()


def test_a_user_moves_at_once_and_shared_state_when_the_window_closes(gru, past):
    ad = (0, False, 0, None)
    pages = [(0, 1, [ad]), (5, 1, [ad]), (5, 2, [ad]), (595, 3, [ad]), (5, 2, [ad])]
    quiet = log_of(pages, past)
    changed = gru.predict(with_clicks(quiet, pl.int_range(pl.len()) == 0)) != gru.predict(quiet)
    # The fourth page is scored first, and then closes the window.
    assert changed.tolist() == [False, True, False, False, True]


@pytest.mark.parametrize(("delay", "clicks"), [(0, 1), (3000, 1), (86_000, 1), (90_000, 0)])
def test_a_late_click_corrects_the_counters_for_up_to_a_day(delay, clicks):
    times = START + 1000 * np.arange(100)
    log = pl.DataFrame({"time": times, "ad": ["a", *["b"] * 98, "a"], "click": np.arange(100) == 0})
    found = folded(log.with_columns(click_time=pl.when("click").then(pl.col("time") + delay)), "bing")[0]
    assert 2 ** found["ad.clicks"][-1] - 1 == pytest.approx(clicks, abs=0.06)
    assert 2 ** found["ad.impressions"][-1] - 1 == pytest.approx(1, abs=0.06)


def test_learners_pause_while_no_clicks_get_through():
    rows = np.arange(9000)
    log = pl.DataFrame({"time": START + 2 * rows, "ad": "a", "click": (rows % 5 == 0) & (rows < 4000)})
    found, fold = folded(log)
    assert fold.timeline.outage["paused"] and found["bayesian_lr"][-1] == pytest.approx(
        found["bayesian_lr"][4000], abs=0.1
    )


def test_without_time_the_clock_counts_pages(past):
    timeless = past.drop("time", "click_time")
    model = clickwise.train(timeless[:4000])
    assert not {"hour.sin", "user.seen_lately"} & set(model.layout.names) and model.cut_off is None
    later = timeless[4000:]
    assert (model.predict(later.with_columns(past["time"][4000:])) == model.predict(later)).all()


def test_rows_before_the_cut_off_are_scored_and_never_folded_again(gru, past, early_log):
    later = early_log.filter(pl.col("time") > past["time"][-1])[:2000]
    both = gru.predict(pl.concat([past, later]))
    assert (both[: len(past)] == gru.predict(past, frozen=True)).all()
    assert (both[len(past) :] == gru.predict(later)).all()
    assert gru.evaluate(pl.concat([past, later])).metrics["models"]["gru"]["rows"] == len(later)
