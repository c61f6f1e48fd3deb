"""A request and a file agree on every value."""

import json
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickwise.errors import UserError
from clickwise.io.reader import open_log
from clickwise.io.times import parse_time
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import SIDEBAR
from clickwise.schema.times import from_iso
from clickwise.schema.values import field_text, id_text, parse_position, unknown_values
from clickwise.serving.doubtful import DoubtfulStrings

CONFIG = LogConfig(multi=("tags",), unknown={"*": ("a",), "ad": 42})
PIECES = [*"a0-.,|[]'\" \t\n\0\1\x1f\xa0\u3000靴", "42", ".0", "NULL", "null", "\\N", "True"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.one_of(
        st.lists(TEXTS, min_size=1, max_size=8),
        st.lists(st.floats(-1e15, 1e15) | st.just(float("nan")), min_size=1, max_size=4),
        st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=2),
        st.lists(st.booleans(), min_size=1, max_size=2),
    )
)
def test_scalar_and_columnar_rules_agree(values):
    columns = ("user", "ad", "query", "tags")
    with open_log(pl.DataFrame(dict.fromkeys(columns, values)), CONFIG) as log:
        frame = log.scan().collect()
    for column in columns:
        assert frame[column].to_list() == [field_text(value, column, CONFIG) for value in values]


def test_lists_agree(read):
    values = [[" a", None, "b|c", "", "7.0"], []]
    frame = read(pl.DataFrame({"tags": values}), multi=["tags"], unknown={"*": ["a"]})
    assert frame["tags"].to_list() == [field_text(value, "tags", CONFIG) for value in values] == ["b\x1fc\x1f7", None]


def test_ids():
    assert [id_text(value) for value in (42, 42.0, " 42", "42.0", "007", "", None)] == [*["42"] * 4, "007", None, None]


def test_positions():
    assert [parse_position(value) for value in ("ML-2", "ml2", "2", 2, "sidebar 2")] == [2, 2, 2, 2, SIDEBAR + 2]
    for value in ("-1", "1.5", "top", "ML-", 10**6):
        with pytest.raises(UserError, match="not a position"):
            parse_position(value)


def test_times():
    assert parse_time("1970-01-02", LogConfig()) == 86_400 * 10**6
    assert parse_time("1970-01-02", LogConfig(time_zone="Asia/Tokyo", time_format="%d/%m/%Y")) == 15 * 3600 * 10**6
    for text in ("soon", "", "03/04/2026"):
        with pytest.raises(UserError, match="not a time"):
            parse_time(text, LogConfig())


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(TEXTS | st.text(max_size=3), min_size=1, max_size=4), st.booleans(), st.sampled_from([None, 1]))
def test_a_body_has_no_string_to_clean_but_the_doubtful(cells, escaped, indent):
    config = LogConfig(unknown={"ad": ("a", 42, "靴", "é😀")})
    body = json.dumps({"ads": [*cells, "é😀", "Boots 1.5"]}, ensure_ascii=escaped, indent=indent).encode()
    doubtful = DoubtfulStrings(unknown_values(config, "ad")).of(body)
    assert {cell for cell in cells if (field_text(cell, "ad", config) or "") != cell} | {"é😀"} <= doubtful
    assert doubtful <= {*cells, "é😀"}


@pytest.mark.parametrize("tail", ['"', "\\", '\\"', '"\\\\'])
def test_escaped_quotes_end_no_string_wherever_they_fall(tail):
    for length in range(130):
        body = json.dumps({"title": "a" * length + tail, "ad": "NULL", "query": "boots"}).encode()
        assert DoubtfulStrings([]).of(body) == {"a" * length + tail, "NULL"}


@pytest.mark.parametrize("text", ["\\u004eULL", "x\\u00A0", "1\\u002e0", "a\\u0000b", "a " * 3000 + "a"])
def test_an_escape_or_a_great_length_hides_no_doubtful_string(text):
    assert DoubtfulStrings([]).of(f'{{"ad": "{text}"}}'.encode()) == {json.loads(f'"{text}"')}


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-04", "2026-03-04T15:30", " 2026-03-04 15:30:00.25 ", "2026-03-04T15:30:00Z"),
        *("2026-03-04T15:30:00-05:30", "2026-10-25T02:30:00", "1900-01-01T00:00:00Z", "2199-12-31T23:59:59Z"),
    ],
)
def test_requests_and_files_agree_on_times(text):
    assert from_iso(text, ZoneInfo("Europe/Berlin")) == parse_time(text, LogConfig(time_zone="Europe/Berlin"))


@pytest.mark.parametrize("text", ["1899-12-31T23:59:59Z", "2200-01-01T00:00:00Z"])
def test_requests_and_files_refuse_the_same_years(text):
    with pytest.raises(ValueError, match="1900 and 2199"):
        from_iso(text, ZoneInfo("UTC"))
    with pytest.raises(UserError):
        parse_time(text, LogConfig())
