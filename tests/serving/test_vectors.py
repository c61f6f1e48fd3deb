"""Vectors and sessions, from a request to the next model."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.api.update import update
from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.entries import AdVector, Page

SIZE, KNOWN, EARLY = 24, 600, 4000
RANDOM = np.random.default_rng(0)
APPEAL = RANDOM.choice([-1.0, 1.0], KNOWN + 20)
VECTORS = (APPEAL[:, None] + RANDOM.normal(size=(len(APPEAL), SIZE))).astype(np.float32)
GOOD, POOR = [1.0] * SIZE, [-1.0] * SIZE
START, END = datetime(2026, 3, 1, tzinfo=UTC), "2026-04-01"


def traffic(first, count, ads):
    """Pages of one ad. Half have only a session, whose ids are the users' too."""
    random, rows = np.random.default_rng(first), np.arange(first, first + count)
    shown = random.choice(ads, count)
    return pl.DataFrame(
        {
            "time": [START + timedelta(seconds=20 * int(row)) for row in rows],
            "page": rows.astype(str),
            "user": [str(row % 14) if row % 4 < 2 else None for row in rows],
            "session": (rows % 13).astype(str),
            "ad": shown.astype(str),
            "embedding": pl.Series(VECTORS[shown]).arr.to_list(),
            "click": random.random(count) < 0.3 + 0.2 * APPEAL[shown],
        }
    )


@pytest.fixture(scope="module")
def early():
    return traffic(0, EARLY, range(KNOWN))


@pytest.fixture(scope="module")
def late():
    """Some ads are new, and only those have a vector, on their first row."""
    rows = traffic(EARLY, 200, range(KNOWN - 10, KNOWN + 10))
    is_first = pl.col("ad").is_first_distinct() & (pl.col("ad").cast(int) >= KNOWN)
    return rows.with_columns(embedding=pl.when(is_first).then("embedding"))


@pytest.fixture(scope="module")
def model(early):
    return clickwise.train(early, model="nn", vectors="embedding")


def request_of(row):
    ads = [{"ad": row["ad"], "embedding": row["embedding"]}]
    return {name: row[name] for name in ("time", "page", "user", "session")} | {"ads": ads}


def play(engine, log):
    scores = []
    for row in log.iter_rows(named=True):
        scores += engine.predict(request_of(row))["pclick"]
        click = {"type": "click"} | {name: row[name] for name in ("page", "ad", "time", "session")}
        engine.events([request_of(row) | {"type": "page"}, *[click] * row["click"]])
    return scores


def score(engine, ad, vector=None, **fields):
    return engine.predict({"time": "2026-03-02T01:00:00", "ads": [{"ad": ad, "embedding": vector}], **fields})[
        "pclick"
    ][0]


def knows(engine, ad):
    return score(engine, str(ad)) == score(engine, str(ad), VECTORS[ad]) != score(engine, str(ad), -VECTORS[ad])


def entries(engine, kind):
    return [entry for _, batch in engine.journal.batches() for entry in batch if isinstance(entry, kind)]


def test_a_new_ad_is_scored_by_its_vector(model):
    with Engine(model) as engine:
        assert score(engine, "new", GOOD, user="1") > 2 * score(engine, "new", POOR, user="1")


def test_served_scores_equal_offline_ones_across_a_restart_and_the_journal_has_each_vector_once(model, late, journal):
    with Engine(model, **journal) as engine:
        served = play(engine, late[:100])
        assert not any(page.vectors for page in entries(engine, Page))
        assert sorted(entry.ad for entry in entries(engine, AdVector)) == sorted(late[:100]["ad"].unique())
    with Engine(model, **journal) as engine:
        served += play(engine, late[100:])
    assert served == model.predict(late).tolist()
    whole = late.with_columns(embedding=pl.Series(VECTORS[late["ad"].cast(int)]))
    assert served == model.predict(whole).tolist() != model.predict(late.drop("embedding")).tolist()


@pytest.mark.parametrize("name", ["served.parquet", "served.csv"])
def test_an_export_keeps_vectors_and_sessions(model, late, name, tmp_path):
    with Engine(model, data=tmp_path / "data") as engine:
        served = play(engine, late)
    export(tmp_path / name, data=tmp_path / "data", until=END)
    assert model.predict(tmp_path / name).tolist() == served
    # Its vectors came before the period, or from training.
    export(tmp_path / name, data=tmp_path / "data", since=late["time"][100].isoformat(), until=END)
    for learned in update(model, tmp_path / name), clickwise.train(tmp_path / name, model="lr", vectors="embedding"):
        known = learned.start().fold.encoder.ad_vectors["embedding"].known.values()
        assert {*known} >= {VECTORS[int(ad)].tobytes() for ad in late[100:]["ad"]}


def test_a_vector_that_came_once_outlives_a_swap_and_a_restart_with_another_model(model, late, tmp_path):
    newer = update(model, traffic(2 * EARLY, 100, range(10)))
    with Engine(model, data=tmp_path / "data") as engine:
        assert not knows(engine, KNOWN)
        page = engine.auction({"time": late["time"][0], "ads": [{"ad": KNOWN, "bid": 1, "embedding": VECTORS[KNOWN]}]})
        engine.events([page])
    with Engine(newer, data=tmp_path / "data") as engine:
        assert knows(engine, KNOWN)
    with Engine(model) as engine:
        engine.swap(clickwise.train(traffic(EARLY, 1000, range(100)), model="nn", vectors="embedding"))
        assert knows(engine, KNOWN - 1)


def test_vectors_come_from_the_catalogue_and_side_tables(early, tmp_path):
    ads = pl.DataFrame({"ad": range(len(VECTORS)), "embedding": VECTORS})
    ads[: KNOWN + 1].write_parquet(tmp_path / "table.parquet")
    config = {"log": {"vectors": ["embedding"], "tables": [{"path": str(tmp_path / "table.parquet"), "key": "ad"}]}}
    model = clickwise.train(early.drop("embedding"), model="nn", config=config)
    catalogue = ads[-1].with_columns(keyword=pl.lit("boots;shoes"), bid=1.0)
    with Engine(model, ads=catalogue, relevance=0) as engine:
        assert knows(engine, KNOWN)
        assert knows(engine, len(VECTORS) - 1)
        (ad,) = engine.auction({"query": "boots", "time": "2026-03-02T01:00:00"})["ads"]
        assert ad["pclick"] == score(engine, ad["ad"])
        assert "embedding" not in ad
    with pytest.raises(UserError, match="has 2 numbers, where this field's vectors have 24"):
        Engine(model, ads=catalogue.with_columns(embedding=pl.Series([[0.1, 0.2]])))


@pytest.mark.parametrize("source", ["request", "table"])
def test_a_users_vector_is_served_as_offline_and_not_kept_for_the_ad(source, early, late, tmp_path):
    people = pl.DataFrame({"user": np.arange(14).astype(str), "taste": pl.Series(VECTORS[:14]).arr.to_list()})
    people.write_parquet(tmp_path / "users.parquet")
    tables = [{"path": str(tmp_path / "users.parquet"), "key": "user"}] * (source == "table")
    if not tables:
        early, late = (log.join(people, on="user", how="left", maintain_order="left") for log in (early, late))
    model = clickwise.train(early, model="nn", vectors="taste", config={"log": {"tables": tables}})
    late, served = late.with_columns(click=False), []
    with Engine(model, data=tmp_path / "data") as engine:
        for row in late.iter_rows(named=True):
            request = request_of(row) | {"taste": row.get("taste"), "ads": [{"ad": row["ad"]}]}
            served += engine.predict(request)["pclick"]
            engine.events([request | {"type": "page"}])
        assert not entries(engine, AdVector)
        assert any(page.vectors for page in entries(engine, Page)) == (not tables)
    export(tmp_path / "served.parquet", data=tmp_path / "data", until=END)
    assert served == model.predict(late).tolist() == model.predict(tmp_path / "served.parquet").tolist()


@pytest.mark.parametrize(
    ("vector", "problem"),
    [
        ([1, 2], "'embedding' has 2 numbers, where this field's vectors have 24"),
        *(([*GOOD[1:], bad], r"ads\[0\].embedding\[23\]") for bad in (np.nan, "nan", 1e39)),
    ],
)
def test_a_bad_vector_is_refused(model, vector, problem):
    with Engine(model) as engine, pytest.raises(UserError, match=problem):
        score(engine, "a", vector)


def test_a_model_with_vectors_of_another_size_does_not_fit_the_journal(model, early, late):
    other = clickwise.train(early.with_columns(pl.col("embedding").list.head(3)), model="lr", vectors="embedding")
    with Engine(model) as engine:
        play(engine, late[:1])
        with pytest.raises(UserError, match="has 3 numbers in the model and 24 there"):
            engine.swap(other)


def test_a_session_has_a_history_of_its_own_until_it_is_deleted(model):
    with Engine(model) as engine:
        stranger, user, session = (
            score(engine, "1", session="new"),
            score(engine, "1", user=5),
            score(engine, "1", session=5),
        )
        assert len({stranger, user, session}) == 3
        assert score(engine, "1", user=5, session=6) == user
        assert "user" not in engine.auction({"session": 5, "ads": [{"ad": "1", "bid": 1}]})
        engine.forget_session(5)
        assert (score(engine, "1", session=5), score(engine, "1", user=5)) == (stranger, user)
