import time
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from tests.serving.traffic import FAR, assert_same, later


@pytest.fixture(scope="module")
def data(model, events, tmp_path_factory):
    with Engine(model, data=(folder := tmp_path_factory.mktemp("data"))) as engine:
        engine.events(events)
        engine.events(events[:500])
        yield folder


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_an_export_scores_as_the_log_that_was_served(model, served_log, data, tmp_path, monkeypatch, name):
    monkeypatch.setattr("clickwise.serving.export.PART_ROWS", 1000)
    assert export(tmp_path / name, data=data, until=FAR) == len(served_log)
    assert_same(model.predict(tmp_path / name), model.predict(served_log))


def test_periods_meet_without_gap_or_overlap(served_log, data, tmp_path):
    middle = served_log["time"][2000].isoformat()
    for name, period in {"a": {"until": middle}, "b": {"since": middle, "until": FAR}, "all": {"until": FAR}}.items():
        export(tmp_path / name, data=data, **period)
    first, second, whole = (pl.read_parquet(tmp_path / name) for name in ("a", "b", "all"))
    assert_frame_equal(pl.concat([first, second]), whole)
    assert second["time"][0] == served_log["time"][2000]


def test_by_default_it_stops_where_label_windows_have_closed(model, events, tmp_path, monkeypatch):
    pages = [later(events[0], minutes=minutes) | {"page": minutes} for minutes in (0, 2, 11)]
    with Engine(model, data=tmp_path) as engine:
        engine.events(pages[:2])
        with pytest.raises(UserError, match="clicks may yet come"):
            export(tmp_path / "log.parquet", data=tmp_path)
        engine.events(pages[2:])
    for silence, expected in ((0, {"0"}), (601, {"0", "2", "11"})):
        monkeypatch.setattr("clickwise.serving.export.now", lambda silence=silence: int(1e6 * (time.time() + silence)))
        export(tmp_path / "log.parquet", data=tmp_path)
        assert {*pl.read_parquet(tmp_path / "log.parquet")["page"]} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [({"data": "nowhere"}, "no journal in nowhere"), ({"since": FAR}, "no pages in that"), ({"until": "soon"}, "soon")],
)
def test_mistakes_are_named_and_write_nothing(data, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        export(tmp_path / "log.csv", **{"data": data} | options)
    assert not list(tmp_path.iterdir())


def test_a_page_id_that_returns_after_nine_days_is_a_new_page(model, events, tmp_path):
    first, again = events[0], later(events[0], days=9)
    click = {"type": "click", "page": first["page"], "ad": first["ads"][0]["ad"], "time": again["time"]}
    with Engine(model, data=tmp_path) as engine:
        engine.events([first, later(first, days=8) | {"page": "between"}, again, click, again])
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    pages = (
        pl.read_parquet(tmp_path / "log.parquet").group_by("time", maintain_order=True).agg(pl.sum("click"), pl.len())
    )
    assert pages.drop("time").rows() == [(clicks, len(first["ads"])) for clicks in (0, 0, 1)]


def test_an_event_ahead_of_the_clock_closes_no_label_window(model, events, tmp_path):
    now = events[0] | {"time": datetime.now(UTC).isoformat()}
    with Engine(model, data=tmp_path) as engine:
        engine.events([later(now, minutes=minutes) | {"page": minutes} for minutes in (-11, -1, 50)])
    export(tmp_path / "log.parquet", data=tmp_path)
    assert {*pl.read_parquet(tmp_path / "log.parquet")["page"]} == {"-11"}
