import random
import tempfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickwise.io.pages import PAGE_SPAN, PAGE_SPAN_IN_ROWS
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig

SCHEMA = {"time": pl.Int64, "page": pl.String, "user": pl.String, "position": pl.Int64}


def plain_order(rows):
    """(row, page's time, opens the page) by the written rules, one row at a time."""
    pages, open_pages = [], {}
    for place, row in sorted(enumerate(rows), key=lambda item: item[1].get("time", 0)):
        clock, span = (row["time"] * 10**6, PAGE_SPAN) if "time" in row else (place, PAGE_SPAN_IN_ROWS)
        if row.get("page"):
            key = "page", row["page"], row.get("user")
        else:
            key = ("user", row["user"], clock) if row.get("user") and "time" in row else place
        if key not in open_pages or clock - open_pages[key][0] > span:
            open_pages[key] = clock, []
            pages.append(open_pages[key])
        open_pages[key][1].append(place)
    return [
        (place, start, i == 0)
        for start, places in sorted(pages, key=lambda page: (page[0], min(page[1])))
        for i, place in enumerate(sorted(places, key=lambda place: (rows[place].get("position") or 99, place)))
    ]


def check(table, memory, size):
    expected = plain_order(table.to_dicts())
    with open_log(table.with_columns(click=0), LogConfig(time_format="s"), memory=memory) as log:
        chunks = list(log.chunks(size))
        frame = pl.concat(chunks)
        assert frame.equals(log.scan().collect()) and frame.equals(pl.concat(log.chunks(size + 1)))
    assert frame.select("_row", "_opens_page").rows() == [(place, opens) for place, _, opens in expected]
    assert "time" not in table.columns or frame["time"].to_list() == [start for _, start, _ in expected]
    assert all(chunk["_opens_page"][0] and not chunk["_opens_page"][size:].any() for chunk in chunks)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([0, 1, 400, 600, 601, 1300, 9000]),
            st.sampled_from([None, "p", "q", "r"]),
            st.sampled_from([None, "u", "v"]),
            st.sampled_from([None, 1, 2, 3]),
        ),
        min_size=1,
        max_size=14,
    ),
    absent=st.sets(st.sampled_from(list(SCHEMA)), max_size=2),
    presorted=st.booleans(),
    memory=st.sampled_from([2 << 30, 4000, 1500]),
    size=st.integers(1, 5),
)
def test_pages_follow_the_rules(rows, absent, presorted, memory, size):
    table = pl.DataFrame(rows, schema=SCHEMA, orient="row")
    check((table.sort(list(SCHEMA), nulls_last=True) if presorted else table).drop(absent), memory, size)


def shuffled(rows):
    places = random.Random(0).sample(range(rows), rows)
    place = pl.Series(places)
    return pl.DataFrame({"time": place // 300, "page": (place // 3).cast(pl.String), "position": place % 3 + 1})


def test_a_log_sorted_on_disk():
    check(shuffled(6000), 300_000, 500)


def test_without_time_a_page_id_is_another_page_much_later():
    check(pl.DataFrame({"page": ["p"] * (PAGE_SPAN_IN_ROWS + 5)}), 1 << 20, 100)


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, ValueError])
def test_scratch_files_are_removed(tmp_path, monkeypatch, interrupt):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(interrupt), open_log(shuffled(600), LogConfig(time_format="s"), memory=30_000):
        assert list(tmp_path.rglob("*.arrow"))
        raise interrupt
    with pytest.raises(ValueError, match="row 601"):
        open_log(pl.DataFrame({"click": [0] * 600 + [2]}), LogConfig(), memory=4000)
    assert not list(tmp_path.iterdir())
