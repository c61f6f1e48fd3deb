import numpy as np
import polars as pl
import pytest

from clickwise.events.discounts import discounts_of
from clickwise.features.config import LABEL_WINDOW
from clickwise.io.reader import open_log
from clickwise.retrieval import expansion, learn
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.lift import Lift
from clickwise.retrieval.relevance import Relevance
from clickwise.retrieval.terms import Query, words_of_each
from clickwise.schema.config import LogConfig
from clickwise.state.storage import read_folder, write_folder
from tests.retrieval import selecting
from tests.retrieval.bilingual import shares

ADS = pl.DataFrame(
    [
        ("trainers", "trainers", "Trainers for the gym"),
        ("socks", "socks", "Wool socks"),
        ("phone", "apple", "Apple phone store"),
        ("bakery", "apple", "Apple bakery treats"),
        ("lamp", "lamps", "Desk lamps"),
    ],
    ["ad", "keyword", "title"],
    orient="row",
).with_columns(bid=1.0)
# Query, ad, position, click rate.
TRAFFIC = [
    ("cheap sneakers", "trainers", 2, 0.1),
    ("sneakers", "trainers", 2, 0.1),
    ("sneakers", "socks", 1, 0.02),
    ("apple pie", "phone", 1, 0.002),
    ("apple pie", "bakery", 1, 0.3),
    ("apple charger", "phone", 1, 0.3),
    ("apple charger", "bakery", 1, 0.002),
    ("cheap lamps", "lamp", 1, 0.2),
    ("lamps", "lamp", 2, 0.1),
]


def traffic(kinds=TRAFFIC, rows=20_000):
    random = np.random.default_rng(0)
    log = pl.DataFrame(kinds, ["query", "ad", "position", "rate"], orient="row")[random.integers(len(kinds), size=rows)]
    return log.with_columns(click=random.random(rows) < log["rate"].to_numpy()).join(ADS, "ad", maintain_order="left")


def learned(table, previous=None, **options):
    with open_log(table, LogConfig(), **options) as log:
        return learn.learn_matching(log, discounts_of(log, LABEL_WINDOW), previous)


def ids(state, query, **options):
    return selecting.ids(Catalogue(ADS, LogConfig(), state), query, **options)


@pytest.fixture(scope="module")
def state():
    return learned(traffic())


def test_queries_expand_to_what_is_clicked_and_not_to_what_is_shown(state):
    assert ids({}, "red sneaker") == set()
    assert ids(state, "red sneaker") == {"trainers"}
    assert (
        "through query expansion"
        in selecting.select(Catalogue(ADS, LogConfig(), state), "sneakers", explain=True).notes[0]
    )
    assert not selecting.ids(Catalogue(ADS.with_columns(match=pl.lit("phrase")), LogConfig(), state), "sneakers")
    assert not ids(state, "sneakers", expand=False)


def test_ads_that_match_the_words_but_not_the_meaning_are_dropped(state):
    assert ids({}, "apple pie") == {"phone", "bakery"}
    assert (ids(state, "apple pie"), ids(state, "apple charger")) == ({"bakery"}, {"phone"})


def test_an_update_keeps_the_old_and_learns_the_new(state, tmp_path):
    write_folder(tmp_path / "old", "model", {"matching": state})
    stored = read_folder(tmp_path / "old", "model")["matching"]
    newer = learned(traffic([("lights", "lamp", 1, 0.2), ("socks", "socks", 1, 0.2)], 2000), stored)
    assert [ids(newer, query) for query in ("lights", "sneakers", "apple pie")] == [{"lamp"}, {"trainers"}, {"bakery"}]
    np.testing.assert_equal(stored, state)


@pytest.mark.parametrize("form", ["sampled", "merged"])
def test_sampled_and_merged_rows_count_as_all_rows(form, monkeypatch):
    table = traffic()
    clicks = table["click"].sum()
    if form == "merged":
        table = table.group_by(
            "query", "keyword", "title", "position", pl.int_range(pl.len()) // 100, maintain_order=True
        )
        table = table.agg(pl.sum("click"), impressions=pl.len())
    monkeypatch.setattr(learn, "MIN_ROWS", 4000)
    state = learned(table)
    assert state["pairs"]["clicks"].max() == pytest.approx(clicks, rel=0.03)
    assert (ids(state, "sneakers"), ids(state, "apple pie")) == ({"trainers"}, {"bakery"})


def test_the_result_is_the_same_from_disk_and_is_bounded(state, monkeypatch):
    np.testing.assert_equal(learned(traffic(), memory=1 << 20), state)
    monkeypatch.setattr(expansion, "PAIRS_COUNTED", 8)
    monkeypatch.setattr(expansion, "PAIRS_KEPT", 10)
    assert len(learned(traffic())["pairs"]["clicks"]) == 8
    assert len(learned(traffic(), state)["pairs"]["clicks"]) == 10


def test_logs_that_teach_nothing(state):
    table = traffic(rows=100)
    empty_queries = table.with_columns(query=pl.lit(None, pl.String))
    for useless in (table.drop("query"), table.drop("keyword", "title"), table.with_columns(click=0), empty_queries):
        assert learned(useless) == {} and learned(useless, state) is state


@pytest.mark.parametrize("others", [0, 29])
def test_similarity_is_bm25(others):
    texts = [text.split() for text in ("red red boot", "blue boot sale now on", "red hat", "green coat")]
    query = [*(f"w{number}" for number in range(others)), "red", "boot", "wide"]
    usual = np.mean([len(text) for text in texts])
    holders = {term: sum(term in text for text in texts) for term in query}
    rarity = {term: np.log(1 + (len(texts) - count + 0.5) / (count + 0.5)) for term, count in holders.items()}
    bm25 = [
        sum(rarity[t] * text.count(t) * 2.2 / (text.count(t) + 1.2 * (0.25 + 0.75 * len(text) / usual)) for t in query)
        for text in texts
    ]
    ads = words_of_each(pl.Series(map(" ".join, texts))).stemmed(dtype=np.uint32)
    terms = Query(" ".join(query)).terms()[0].words
    found = Relevance(np.zeros(4, np.int16), ads, Lift(ads, None)).score([terms], terms, np.arange(4, dtype=np.int32))
    assert found == pytest.approx((1 + 3 * np.array(bm25) / sum(rarity.values())) / 4, rel=1e-5)


def test_function_words_expand_to_nothing_and_synonyms_are_found():
    unrelated, synonyms_found, for_function_words = shares(seed=0, rows=60_000)
    assert unrelated < 0.01 and synonyms_found > 0.9 and for_function_words == 0
