from random import Random

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickwise.errors import UserError
from clickwise.retrieval import terms
from clickwise.retrieval.catalogue import Catalogue
from clickwise.schema.config import LogConfig
from tests.retrieval.selecting import fields_of, ids, select

ADS = """ad,campaign,advertiser,keyword,match,title,bid
007,c1,v1,Running Shoes,exact,Run on,1.5
7,c1,v1,running shoes,phrase,Run far,1
b,c2,v2,shoes running,broad,Shoe shop,0.5
b,c2,v2,sandals,broad,,0.25
j,c3,v3,東京 ホテル,broad,東京のホテル,2
"""


@pytest.fixture
def load(tmp_path):
    def load(source, config=None):
        if isinstance(source, str):
            (tmp_path / "ads.csv").write_text(source, encoding="utf-8")
        return Catalogue(tmp_path / "ads.csv" if isinstance(source, str) else source, config or LogConfig())

    return load


def test_match_types_and_stemming(load):
    catalogue = load(ADS)
    assert ids(catalogue, "RUN shoe!") == {"007", "7", "b"}
    assert ids(catalogue, "red running shoes") == {"7", "b"}
    assert ids(catalogue, "shoes for running") == {"b"}
    assert ids(catalogue, "安い東京のﾎﾃﾙ") == {"j"}
    assert not any(ids(catalogue, query) for query in ("shoes", "", " ?\0", "running " * 2000))
    [ad] = select(catalogue, "sandal").ads
    assert ad == dict(ad="b", campaign="c2", advertiser="v2", keyword="sandals", title="Shoe shop", bid=0.25)
    assert [ad["bid"] for ad in select(catalogue, "sandals shoes running").ads] == [0.5]


def test_selection_equals_a_plain_reference(load):
    random, words = Random(0), ["red", "blue", "boot", "hat", "coat", "sock"]
    rows = [
        (f"a{random.randrange(250)}", " ".join(random.choices(words, k=random.randint(1, 3))), kind, random.random())
        for kind in ["exact", "phrase", "broad"] * 100
    ]
    catalogue = load(pl.DataFrame(rows, ["ad", "keyword", "match", "bid"], orient="row"))
    for _ in range(150):
        query, expected = " ".join(random.choices(words, k=random.randint(1, 6))), {}
        banned = [row[0] for row in random.sample(rows, 40)]
        for ad, keyword, kind, bid in rows:
            holds = {*keyword.split()} <= {*query.split()}
            if {"exact": keyword == query, "phrase": f" {keyword} " in f" {query} ", "broad": holds}[kind]:
                expected[ad] = max(bid, expected.get(ad, 0))
        found = select(catalogue, query, limit=300, excluded={"ad": banned}).ads
        assert sorted((ad["ad"], ad["bid"]) for ad in found) == sorted(
            i for i in expected.items() if i[0] not in banned
        )


def test_many_negative_keywords_bar_only_their_own_ads(load):
    random, words = np.random.default_rng(0), [f"w{number}" for number in range(300)]
    negatives = {f"a{at}": set(random.choice(words, at)) for at in range(40)}
    listed = [";".join(each) for each in negatives.values()]
    catalogue = load(pl.DataFrame({"ad": list(negatives), "keyword": "boots", "bid": 1, "negative_keywords": listed}))
    for count in range(30):
        query = set(random.choice(words, count))
        expected = {ad for ad, own in negatives.items() if own.isdisjoint(query)}
        assert ids(catalogue, " ".join(["boots", *query]), cut_off=0) == expected


def test_exclusions_and_reasons(load):
    catalogue = load(ADS)
    assert ids(catalogue, "running shoes", excluded={"ad": ["7", "v2", ""]}) == {"007", "b"}
    assert ids(catalogue, "running shoes", excluded={"advertiser": ["v1"]}) == {"b"}
    found = select(catalogue, "running shoes", excluded={"campaign": ["c2"]}, limit=1, explain=True)
    assert found.notes == ["exact match of 'Running Shoes', relevance 1.00"]
    assert {ad: why.partition(":")[0] for ad, why in found.dropped} == {"b": "excluded", "7": "too many candidates"}
    found = select(catalogue, "sandals for a long summer holiday", cut_off=0.5, explain=True)
    assert not found.ads and found.dropped[0][1].startswith("not relevant: broad match of 'sandals'")


def test_a_crowded_keyword_gives_the_best_bids_of_many_advertisers(load):
    rows = [(f"g{n}", "giant", "boots", 9.0 + n) for n in range(2000)]
    rows += [(f"s{n}", f"small{n}", "boots", n / 1000) for n in range(1000)]
    for order in (rows, rows[::-1]):
        catalogue = load(pl.DataFrame(order, ["ad", "advertiser", "keyword", "bid"], orient="row"))
        assert ids(catalogue, "boots", limit=5) == {"g1999", "g1998", "g1997", "s999", "s998"}
    small = [f"small{n}" for n in range(1, 1000)]
    assert ids(catalogue, "boots", excluded={"advertiser": ["giant", *small]}) == {"s0"}


def test_fields_of(load):
    catalogue = load(ADS)
    assert len(catalogue) == 4 and fields_of(catalogue, "x") == dict.fromkeys(catalogue.fields)
    assert fields_of(catalogue, "007")["bid"] == 1.5
    shared = dict(ad="b", campaign="c2", advertiser="v2", title="Shoe shop")
    assert fields_of(catalogue, "b") == shared | dict(keyword=None, bid=None)
    facts = load("video_id,length,country,status\n1,2.5,DE,on\n", LogConfig(numeric=("length", "hour")))
    assert fields_of(facts, "1") == {"ad": "1", "length": 2.5}
    assert facts.selector is None


@pytest.mark.parametrize(
    "source",
    [
        "\ufeffAds report\r\nAd ID;Keyword;Match Type;Max. CPC\r\n"
        '1;boots;Exact match;0,5\r\n\r\n1;red hat;PHRASE;"0,5"\r\n',
        'ad,keywords,bid\n1,"[boots]; ""red hat"";",$0.50\n',
        pl.DataFrame({"ad": [1], "keywords": [["[boots]", '"red hat"']], "bid": [0.5], "labels": [[{"unused": 1}]]}),
        '{"ad": 1, "keywords": ["[boots]", "\\"red hat\\""], "bid": 0.5}\n',
    ],
)
def test_forms_of_a_catalogue(load, source):
    catalogue = load(source)
    assert select(catalogue, "a red hat").ads == [{"ad": "1", "keyword": "red hat", "bid": 0.5}]
    assert ids(catalogue, "boots") and not ids(catalogue, "old boots") and not ids(catalogue, "hat red")


def test_the_logs_way_of_writing_does_not_bind_the_catalogue(load):
    config = LogConfig(separator="\t", header=("click", "ad", "bid"), encoding="cp1252", columns={"ad": "creative"})
    assert ids(load(ADS, config), "東京 ホテル") == {"j"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("keyword,bid\nboots,1\n", "no column 'ad'"),
        ("ad,keyword,bid\n,boots,1\n", "row 1, column 'ad': it has no ad id"),
        ("ad,keyword,bid\na,boots,\n", "ad 'a' has no bid for the keyword 'boots'"),
        ("ad,keyword,bid\na,boots,-1\n", "negative bid"),
        *(
            (f"ad,keyword,bid,{column}\na,x,1,\nb,y,1,{value}\n", f"row 2 .*column '{column}': '{value}'")
            for column, value in [
                *[("match", "loose"), ("Campaign status", "maybe"), ("is_negative", "2"), ("language", "xx")],
                *[("daily_budget", "-1"), ("daily_budget", "lots"), ("reserve", "-2"), ("target_cpa", "0")],
                *[("start", "soon"), ("End date", "2026-02-30")],
            ]
        ),
        ("ad,campaign,keyword,bid,budget\na,c,x,1,5\nb,c,y,1,6\n", "row 2, column 'budget'.*another"),
        ("ad,keyword,target_cpa\na,x,9\n", "knows no conversions"),
        (f"ad,keyword,bid\na,{'b ' * 101}b,1\n", "over 200 characters"),
    ],
)
def test_faults(load, source, message):
    with pytest.raises(UserError, match=message):
        load(source)


@pytest.mark.parametrize("keyword", ["", "???"])
def test_a_catalogue_without_a_usable_keyword_selects_nothing(load, keyword):
    assert not ids(load(f"ad,keyword,bid\na,{keyword},1\n"), "boots")


@settings(max_examples=40)
@given(st.lists(st.none() | st.text(st.sampled_from("Ss eéß東京ー,\n\u0301"), max_size=8), min_size=1, max_size=7))
def test_columns_and_queries_get_the_same_terms(texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(terms, "BLOCK", 3)
        spans, found = terms.words_of_each(pl.Series(texts, dtype=pl.String)).stemmed()
    for text, (start, stop) in zip(texts, spans, strict=True):
        assert np.array_equal(found[start:stop], terms.terms_of(text or ""))
