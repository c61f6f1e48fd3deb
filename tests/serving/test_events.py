"""Events as they really come."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.http.metrics import Metrics
from tests.serving.traffic import assert_same, batches_of, events_of, later, probe, read_metrics, replay, whole_pages


@pytest.fixture
def other(model):
    with Engine(model) as engine:
        yield engine


@pytest.fixture
def visit(events):
    """A page, its click and its dwell, of a known user."""
    dwell = next(event for event in events if event["type"] == "dwell")
    page, click = [event for event in events if event["page"] == dwell["page"]][:2]
    assert page["user"] and click["ad"] == dwell["ad"]
    return [page, click, dwell]


def metrics(engine):
    return read_metrics(Metrics(engine).text().decode())


def test_each_event_moves_the_users_next_score_at_once_and_scoring_moves_nothing(engine, visit):
    seen = [probe(engine, visit)]
    assert probe(engine, visit) == seen[0]
    for event in visit:
        engine.events([event])
        seen.append(probe(engine, visit))
        assert seen[-1] not in seen[:-1]


def test_repeats_and_batching_change_nothing(engine, other, events):
    engine.events(events)
    for batch in batches_of(events, 37):
        other.events(batch + batch[:5])
        other.events(batch)
    other.events(events[:100])
    assert probe(other, events, 300) == probe(engine, events, 300)
    counted = metrics(other)
    assert counted["events_total page"] == sum(event["type"] == "page" for event in events)
    assert counted["actual_clicks_total"] == sum(event["type"] == "click" for event in events)
    assert counted["predicted_clicks_total"] == pytest.approx(counted["actual_clicks_total"], rel=0.2)
    assert counted["ignored_events_total repeat"] > len(events)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_outcomes_that_beat_their_page_wait_for_it(engine, other, visit, order):
    engine.events(visit)
    for index in order:
        other.events([visit[index]])
    assert probe(other, visit) == probe(engine, visit)


def test_a_click_waits_only_a_day(engine, visit):
    page, click, _ = visit
    engine.events([click, later(page, hours=25) | {"page": "another"}, page])
    assert (metrics(engine)["events_total page"], metrics(engine)["actual_clicks_total"]) == (2, 0)


@pytest.mark.parametrize(("hours", "counts"), [(5, True), (25, False)])
def test_a_late_click_corrects_shared_counters_for_a_day(engine, other, visit, hours, counts):
    page, click, _ = visit
    stranger = later(page, hours=hours) | {"page": "another", "user": "stranger"}
    engine.events([page, stranger])
    other.events([page, stranger, click])
    assert (probe(engine, [stranger]) != probe(other, [stranger])) == counts


def test_a_page_that_comes_out_of_order_counts(engine, other, visit):
    newer = later(visit[0], minutes=30) | {"page": "another", "user": "stranger"}
    engine.events([newer])
    other.events([newer, *visit])
    assert metrics(other)["actual_clicks_total"] == 1
    assert probe(engine, visit) != probe(other, visit)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"time": (datetime.now(UTC) + timedelta(days=1)).isoformat()}, "ahead of the server's clock"),
        ({"time": "yesterday"}, "ISO 8601"),
        ({"type": "view"}, "type"),
        ({"dwell": -1}, "dwell"),
        ({"page": " "}, "'page' is empty"),
        ({"ad": None}, "'ad' is missing"),
        ({"dwel": 3}, "dwel"),
    ],
)
def test_one_bad_event_refuses_the_batch_and_is_named(engine, visit, bad, message):
    before = probe(engine, visit)
    with pytest.raises(UserError, match=message) as refusal:
        engine.events([*visit[:2], visit[2] | bad])
    assert "events[2]" in str(refusal.value)
    assert probe(engine, visit) == before and not engine.journal.read(0, 1)


def test_learning_pauses_while_clicks_are_lost(engine, events):
    engine.events([event for event in events[:-300] if event["type"] == "page"])
    assert metrics(engine)["learning_paused"] == 1
    engine.events(events[-300:])
    assert metrics(engine)["learning_paused"] == 0


def test_catching_up_on_a_log_equals_having_served_it(model, served_log, events, tmp_path):
    first = whole_pages(served_log, 3000)
    rest = events[next(at for at, event in enumerate(events) if event["page"] == served_log["page"][len(first)]) :]
    with Engine(model, data=tmp_path, catch_up=first) as engine:
        scores = replay(engine, rest[:200])
    with Engine(model, data=tmp_path, catch_up=first) as engine:
        scores += replay(engine, rest[200:])
    assert_same(scores, model.predict(served_log)[len(first) :])


def test_a_page_may_be_sent_in_any_order_of_its_ads(engine, other, served_log):
    events = events_of(whole_pages(served_log, 300))
    turned = [event | {"ads": event["ads"][::-1]} if "ads" in event else event for event in events]
    assert sorted(replay(engine, events)) == sorted(replay(other, turned))


def test_of_the_pages_at_the_cut_off_only_those_that_the_model_holds_are_skipped(model, engine, early_log, served_log):
    held = early_log.filter(pl.col("time") == pl.col("time").max())
    rest = whole_pages(served_log, 300)
    new = held.with_columns(page=pl.lit("new"), user=pl.lit(rest["user"].drop_nulls()[0]))
    events = events_of(pl.concat([new, rest]))
    engine.events([events[0] | {"page": held["page"][0]}])
    assert_same(replay(engine, events), model.predict(pl.concat([held, new, rest]))[len(held) :])
    assert metrics(engine)["ignored_events_total before_cut_off"] == 1


@pytest.mark.parametrize("weight", [1, 4])
def test_merged_and_weighted_rows_count_in_full(engine, visit, weight):
    page, click, _ = visit
    page = page | {"ads": [{"ad": click["ad"], "impressions": 100, "weight": weight}], "user": "new"}
    (pclick,) = probe(engine, [page])
    engine.events([page])
    engine.events([click | {"click": 50}])
    counted = metrics(engine)
    assert counted["impressions_total"] == counted["unseen_ids_total user"] == 100 * weight
    assert (counted["actual_clicks_total"], counted["events_total click"]) == (50 * weight, 1)
    assert counted["predicted_clicks_total"] == pytest.approx(100 * weight * pclick)
