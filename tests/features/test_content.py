from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickwise.events.encoder import Encoder, encode_frame
from clickwise.events.layout import RowLayout
from clickwise.events.text import caseless, hash_ids, normalise
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import VALUE_SEPARATOR
from tests.features.folding import folded


def test_hashes_are_pinned_since_saved_models_depend_on_them():
    assert hash_ids(["", "7", "007", "東京"]).tolist() == [
        0,
        4902826922502868703,
        10471376062760700995,
        701375419505635114,
    ]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Cheap BOOTS, size-9!", "cheap boots size 9"),
        ("Cafe\u0301 CAFÉ ｃａｆé Straße", "café café café strasse"),
        ("東京都のホテル 2泊", "東京 京都 都の のホ ホテ テル 2 泊"),
        ("सस्ते जूते", "सस्ते जूते"),
    ],
)
def test_case_and_unicode_form_do_not_split_a_term(text, terms):
    assert normalise(text).split() == terms.split()


CELL = st.text(
    st.characters(min_codepoint=1, max_codepoint=127) | st.sampled_from(f"É東ｃ {VALUE_SEPARATOR}"), max_size=6
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(CELL, min_size=1, max_size=3))
def test_the_hashing_kernel_spells_each_kind_of_field_as_python_does(cells):
    layout = RowLayout(False, 0, ("ad", "device"), ("tags",), ("title",), caseless=("device", "tags"))
    rows = encode_frame(Encoder(layout), pl.DataFrame(dict.fromkeys(layout.fields, cells)))
    for cell, ids, spans in zip(cells, rows.ids, rows.spans, strict=True):
        assert (ids[:2] == hash_ids([cell, caseless(cell)])).all()
        tags, words = caseless(cell).split(VALUE_SEPARATOR), normalise(cell).split(" ")
        for (start, stop), terms in zip(spans, (tags, words), strict=True):
            assert rows.terms[start:stop].tolist() == (hash_ids(list(filter(None, terms))) >> 32).tolist()


def test_text_match_equals_plain_bm25():
    titles = ["red boots", "blue boots and more boots", "red hats", "green socks"]
    found = folded(pl.DataFrame({"query": "Red boots now", "title": titles, "click": [0, 1, 0, 0]}))[0]
    usual, rarity = 11 / 4, np.log(1 + 2.5 / 2.5)
    counts = np.array([[title.split().count(term) for term in ("red", "boots")] for title in titles])
    lengths = np.array([[len(title.split())] for title in titles])
    bm25 = (rarity * counts * 2.2 / (counts + 1.2 * (0.25 + 0.75 * lengths / usual))).sum(axis=1)
    assert found["match.title.bm25"].to_list() == pytest.approx(np.log2(1 + bm25), abs=0.01)
    assert found["match.title.of_query"].to_list() == pytest.approx([2 / 3, 1 / 3, 1 / 3, 0], abs=0.001)
    assert found["query.length"].to_list() == [2] * 4


def test_calendar_categories_and_numbers():
    times = [datetime(2026, 3, 6) + timedelta(hours=hour) for hour in range(96)]  # From a Friday.
    sizes = [None, *np.geomspace(1e-3, 1e30, 95)]
    log = pl.DataFrame({"time": times, "device": ["tv", "phone"] * 48, "size": sizes, "click": [0, 0, 1] * 32})
    found = folded(log, log_config=LogConfig(numeric=("size",)))[0]
    assert found["weekend"].to_list() == [time.weekday() >= 5 for time in times]
    assert found["hour.sin"].to_list() == pytest.approx(np.sin(np.arange(96) * np.pi / 12), abs=0.001)
    assert found["device=tv"].to_list() == [1, 0] * 48
    assert found["size.missing"].to_list() == [1] + [0] * 95
    assert found["size.rank"][1:].to_list() == pytest.approx(np.linspace(0, 1, 95), abs=0.02)


def test_a_column_of_mostly_zeros_keeps_its_other_values_apart():
    gains = [0.0] * 1900 + list(np.geomspace(1, 1e6, 100))
    found = folded(pl.DataFrame({"gain": gains, "click": [0, 1] * 1000}), log_config=LogConfig(numeric=("gain",)))[0]
    assert found["gain.rank"].is_sorted() and found["gain.rank"].n_unique() == 101


def test_codes_go_by_frequency_and_rare_values_share_zero():
    colours = ["blue"] * 20 + [None] * 30 + ["red"] * 40 + ["pink", "teal"]
    log = pl.DataFrame({"colour": colours, "click": [0, 1] * 46})
    found = folded(log, log_config=LogConfig(features=("colour",)))[0]
    assert (found["colour.code"] * FEATURE_UNIT).to_list() == [3] * 20 + [2] * 30 + [1] * 40 + [0, 0]
