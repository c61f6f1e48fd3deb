"""Deletions on their way through exports."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import polars as pl
import pytest

import clickwise
from clickwise.errors import UserError
from clickwise.events.text import hash_ids
from clickwise.serving import Engine
from clickwise.serving.export import export
from tests.serving.traffic import FAR, events_of, later, probe, whole_pages


@pytest.fixture(scope="module")
def user(early_log, served_log):
    """One whom the model's sample and the journal know well."""
    recent = early_log.tail(5000)["user"].implode()
    return served_log.filter(pl.col("user").is_in(recent), pl.col("click") > 0)["user"].mode().sort()[0]


@pytest.fixture(scope="module")
def visit(events, user):
    return next(event for event in events if event.get("user") == user) | {"time": events[-1]["time"]}


@pytest.fixture(scope="module")
def exports(model, later_log, served_log, events, user, visit, tmp_path_factory):
    """Exports from before a deletion, from after it, and from after the user has come back."""
    folder = tmp_path_factory.mktemp("exports")
    more = events_of(whole_pages(later_log, 600, len(served_log)).filter(pl.col("user").ne_missing(user)))
    found = SimpleNamespace(data=folder / "data")

    def save(name, suffix=".parquet", **period):
        setattr(found, name, folder / f"{name}{suffix}")
        export(getattr(found, name), data=found.data, **{"until": FAR} | period)

    with Engine(model, data=found.data) as engine:
        engine.events(events)
        save("before")
        engine.forget(user)
        save("after")
        save("csv", ".csv")
        save("one_page", until=later(events[0], microseconds=1)["time"])
        engine.events([later(visit, microseconds=1) | {"page": "back"}, *more])
        save("back", since=later(visit, microseconds=1)["time"])
    return found


def kept_rows(model, user):
    return int((model.kept["keys"][:, 0] == hash_ids([user])[0]).sum())


def knows(model, visit, **options):
    with Engine(model, **options) as engine:
        return probe(engine, [visit]) != probe(engine, [visit | {"user": "never seen"}])


@pytest.mark.parametrize("name", ["after", "csv", "one_page"])
def test_update_drops_a_deleted_user(model_path, exports, user, visit, name):
    model = clickwise.load(model_path)
    assert kept_rows(model, user) and knows(model, visit)
    log = getattr(exports, name)
    if name == "one_page":  # The deletion lies outside its period.
        model = clickwise.update(model, exports.before)
    newer = clickwise.update(model, log)
    assert not kept_rows(newer, user) and not knows(newer, visit)
    assert newer.id != model.id


def test_an_update_with_no_new_rows_drops_the_user_and_no_other(model, exports, user, visit, events, tmp_path):
    clickwise.update(model, exports.before).save(tmp_path)
    old = clickwise.load(tmp_path)
    clickwise.update(old, exports.after).save(tmp_path)
    new = clickwise.load(tmp_path)
    assert len(new.kept["labels"]) == len(old.kept["labels"]) - kept_rows(old, user) < len(old.kept["labels"])
    assert knows(old, visit) and not knows(new, visit)
    others = [event for event in events if event.get("user") != user]
    with Engine(old) as first, Engine(new) as second:
        assert probe(first, others) == probe(second, others)
    assert clickwise.update(new, exports.back).cut_off > new.cut_off


def test_an_export_has_one_row_for_each_impression_and_not_the_id(exports, served_log, user):
    for rows in (pl.read_parquet(exports.after), pl.read_csv(exports.csv, infer_schema=False)):
        assert rows["page"].to_list() == served_log.filter(pl.col("user").ne_missing(user))["page"].to_list()
        assert not rows.select(pl.any_horizontal(pl.all().cast(pl.String) == user).any()).item()
    assert pl.read_parquet_schema(exports.before) == pl.read_parquet_schema(exports.after)


def test_a_restore_from_exports_drops_the_user(model, exports, visit, user):
    assert knows(model, visit, catch_up=exports.before)
    assert not knows(model, visit, catch_up=[exports.before, exports.one_page])
    trained = clickwise.train([exports.before, exports.one_page], model="gru")
    assert not kept_rows(trained, user) and not knows(trained, visit)


def test_rows_after_a_deletion_start_a_history_that_later_updates_keep(model, exports, visit, user, tmp_path):
    clickwise.update(model, [exports.before, exports.back]).save(tmp_path)
    newer = clickwise.load(tmp_path)
    assert kept_rows(newer, user) == len(visit["ads"]) and knows(newer, visit)
    again = clickwise.update(newer, exports.back)
    assert again.id == newer.id and kept_rows(again, user) == len(visit["ads"])


def test_a_trained_model_keeps_the_new_history_too(exports, visit, user):
    trained = clickwise.train([exports.before, exports.back], model="gru")
    assert kept_rows(clickwise.update(trained, exports.back), user) == len(visit["ads"])


def test_a_restart_that_catches_up_again_keeps_the_new_history(model, exports, visit, tmp_path):
    for _ in range(2):
        assert knows(model, visit, data=tmp_path, catch_up=[exports.before, exports.back])


def test_a_model_remembers_a_deletion_when_an_older_export_follows(model, exports, visit, user):
    first = pl.read_parquet(exports.after).head(500)
    newer = clickwise.update(clickwise.update(model, first), exports.before)
    assert not kept_rows(newer, user) and not knows(newer, visit)


def test_without_time_the_order_of_the_files_tells_old_rows_from_new(exports, visit, user):
    config = {"log": {"columns": {"time": ""}}}
    trained = clickwise.train([exports.before, exports.back, exports.one_page], model="gru", config=config)
    assert kept_rows(trained, user) == len(visit["ads"])


def test_predict_still_scores_every_row(model, exports):
    logs = [exports.before, exports.one_page]
    assert len(model.predict(logs)) == sum(len(pl.read_parquet(log)) for log in logs)


def test_a_deletion_is_exported_after_it_was_trimmed(model, events, user, visit, journal, tmp_path):
    others = [event for event in events if event.get("user") != user][:900]
    with Engine(model, **journal, retention_days=1) as engine:
        engine.forget(user)
        engine.events([visit | {"user": "another"}, *(later(event, days=3) for event in others)])
        engine.maintain()
        assert all(hasattr(entry, "page") for _, entries in engine.journal.batches() for entry in entries)
    export(tmp_path / "log.csv", **journal, until=FAR)
    newer = clickwise.update(model, tmp_path / "log.csv")
    assert not kept_rows(newer, user) and not knows(newer, visit)


def test_more_deletions_than_rows_are_all_carried(model, early_log, events, tmp_path):
    users = early_log.tail(2000)["user"].drop_nulls().unique().sort().head(30).to_list()
    with Engine(model, data=tmp_path) as engine:
        engine.events([later(events[0], days=-1) | {"user": "another"}])
        for user in users:
            engine.forget(user)
    assert export(tmp_path / "log.csv", data=tmp_path, until=FAR) < len(users)
    newer = clickwise.update(model, tmp_path / "log.csv")
    assert all(kept_rows(model, user) and not kept_rows(newer, user) for user in users)


def test_an_event_ahead_of_the_clock_hides_no_new_page_of_a_deleted_user(model, events, tmp_path):
    def page(name, user, **ahead):
        return events[0] | {"page": name, "user": user, "time": (datetime.now(UTC) + timedelta(**ahead)).isoformat()}

    old = page("old", "ada", seconds=-1)
    with Engine(model, data=tmp_path) as engine:
        engine.events([old, page("ahead", "bob", minutes=50)])
        engine.forget("ada")
        engine.maintain()
        engine.events([old, page("new", "ada", seconds=1)])
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    assert {*pl.read_parquet(tmp_path / "log.parquet")["page"]} == {"ahead", "new"}


def test_a_damaged_deletion_is_refused(model, exports):
    with pytest.raises(UserError, match="not a deletion"):
        clickwise.update(model, pl.read_parquet(exports.after).with_columns(clickwise_deletions=pl.lit("12:x")))
