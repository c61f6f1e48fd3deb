"""What databases, Spark and ad platforms export gives every row once, with the right values, or is refused."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from clickwise.errors import UserError
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig
from clickwise.schema.values import multi_text

MARCH_14 = int(datetime(2026, 3, 14, tzinfo=UTC).timestamp()) * 10**6
QUERIES = ["lamp", '40" screen', "a,b", "desk", 'ends in 7"', '"starts" so', "sofa", 'mid",dle', "rug"]


@pytest.mark.parametrize("memory", [2 << 30, 640])
def test_quotes_escaped_as_spark_does(read, memory):
    cells = ['"' + query.replace('"', '\\"') + '"' if {*query} & {*'",'} else query for query in QUERIES]
    content = "ad,query,click\n" + "".join(f"a{at},{cell},0\n" for at, cell in enumerate(cells))
    assert read(content, options={"memory": memory})["query"].to_list() == QUERIES


def test_a_field_that_ends_in_a_backslash_cuts_no_later_one(read):
    rows = [("a1", "C:\\, or D:\\", 0), ("a2", "two\nlines", 1)]
    csv.writer(written := io.StringIO()).writerows([("ad", "query", "click"), *rows])
    assert read(written.getvalue(), options={"memory": 1280}).select("ad", "query", "click").rows() == rows


def test_a_backslash_before_a_quote_and_a_line_break_is_not_sparks(read):
    rows = [("a1", 0, 'say \\"\n\nmore'), ("a2", 1, "lamp")]
    csv.writer(written := io.StringIO()).writerows([("ad", "click", "query"), *rows])
    assert read(written.getvalue()).select("ad", "click", "query").rows() == rows


@pytest.mark.parametrize("last", ["Total,,,3\n", "Grand Total,,,12\r\n\r\n", 'Summe,,,"1,204"'])
def test_a_total_under_single_impressions_is_left_out(read, last):
    content = "query,time,ad,click\n" + "Total,2026-03-14,a,1\n" * 3
    assert read(content + last)["query"].to_list() == read(content)["query"].to_list() == ["Total"] * 3


def test_two_stray_quotes_in_a_csv_swallow_no_rows(read):
    queries = ['"red boots', "lamp", "desk", 'tv 55"']
    assert read("click,query,ad\n" + "".join(f"0,{q},a\n" for q in queries))["query"].to_list() == queries


@pytest.mark.parametrize("body", ["Red, blue, green\n\nSmall, or large", "a,,\n,,,\n,,b"])
def test_quoted_lines_as_wide_as_rows_are_no_rows(read, body):
    assert read(f'ad,body,query,click\na1,"{body}",boots,0\n')["body"].to_list() == [body]
    assert read(f'click,body,query,ad\n0,"{body}",boots,a1\n')["body"].to_list() == [body]


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('x,"\n\\;', max_size=5), min_size=1, max_size=6), st.sampled_from([0, csv.QUOTE_ALL]))
@example([",,\n"], 0)
@example([",,\n,,"], 0)
def test_whatever_a_standard_writer_writes_is_read_back(read, texts, quoting):
    rows = [(f"a{at}", f"q{text}q", f"t{text}t", 0) for at, text in enumerate(texts)]
    csv.writer(written := io.StringIO(), quoting=quoting).writerows([("ad", "query", "title", "click"), *rows])
    assert read(written.getvalue()).select("ad", "query", "title", "click").rows() == rows


GOOGLE = (
    'Search terms report\n"March 14, 2026 - March 15, 2026"\nDay\tSearch term\tCustomer ID\tClicks\tImpr.\tCTR\n'
    '2026-03-14\ttotal\t1-2\t12\t"1,200"\t1%\n2026-03-14\tTotal\t1-2\t0\t0\t --\n2026-03-14\trug\t1-2\t2\t1\t200%\n'
    '\tTotal: Search terms\t --\t14\t"1,201"\t1%\nTotal: Account\t --\t --\t90\t"9,000"\t1%\n'
).encode("utf-16")
MICROSOFT = (
    '\ufeff"Report Name: Queries"\n"Report Time: 3/14/2026,3/15/2026"\n"Time Zone: (GMT) London"\n'
    '"Last Completed Available Day: 3/15/2026 1:00:00 AM (GMT)"\n"Report Aggregation: Daily"\n"Rows: 3"\n\n'
    '"TimePeriod","SearchQuery","Impressions","Clicks"\n"3/14/2026","total","1200","12"\n"3/14/2026","Total","0","0"\n'
    '"3/14/2026","rug","2","2"\n"Total","-","1202","14"\n\n"©2026 Microsoft Corporation. All rights reserved. "\n'
)
AMAZON = (
    'Customer Search Term,Start Date,Impressions,Clicks,Spend\ntotal,"Mar 14, 2026",1200,12,$3.10\n'
    'Total,"Mar 14, 2026",0,0,$0.00\nrug,"Mar 14, 2026",2,2,$1.00\n'
)


@pytest.mark.parametrize("report", [GOOGLE, MICROSOFT, AMAZON])
def test_reports_read_as_downloaded(read, report):
    assert read(report).drop("_row", "_opens_page").rows() == [
        (MARCH_14, 1200, "total", 12),
        (MARCH_14, 0, "Total", 0),
        (MARCH_14, 2, "rug", 2),
    ]


def test_a_day_that_holds_no_dates_is_not_the_time(read):
    assert "time" not in read("day,click\n3,0\n1,1\n").columns


def write(path, *ads):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("ad,click\n" + "".join(f"{ad},0\n" for ad in ads))


def test_a_file_is_read_whatever_its_name(read, caplog):
    names = ["000000_0", "clicks.csv.1", "events.dat", "license_plates.csv", "readme_clicks.csv"]
    for name in (*names, "notes.md", "README", "old.csv.bak", "_SUCCESS", ".part.crc"):
        write(f"logs/{name}", name)
    assert read("logs")["ad"].to_list() == names
    assert "Passed over logs/old.csv.bak" in caplog.text


@pytest.mark.parametrize(
    ("other", "source", "message"),
    [
        ("t/data/x=1/a.csv.gz", "t", "copy of t/data/x=1/a.csv"),
        ("t/data/x=1/a (1).csv", "t", "would count twice"),
        ("t/data/_delta_log/0.json", "t", "t/data is a Delta table"),
        ("t/data/_delta_log/0.json", "t/data/x=1/*.csv", "Delta"),
        ("t/data/.hoodie/hoodie.properties", "t/data/**/*.csv", "Hudi"),
        ("t/metadata/v1.metadata.json", "t/data", "Iceberg"),
    ],
)
def test_rows_that_could_count_twice_are_refused(read, other, source, message):
    write("t/data/x=1/a.csv", "a")
    write(other, "a")
    if other.endswith(".gz"):
        Path(other).write_bytes(gzip.compress(Path(other).read_bytes()))
    with pytest.raises(UserError, match=message):
        read(source)


def test_partition_folders_are_columns(read):
    write("t/country=DE/shop=a%2Fb/0.csv", "a")
    Path("t/country=__HIVE_DEFAULT_PARTITION__/shop=007").mkdir(parents=True)
    pl.DataFrame({"ad": ["b"], "click": 1}).write_parquet("t/country=__HIVE_DEFAULT_PARTITION__/shop=007/0.parquet")
    for source in ("t", "t/*/*/0.*", ["t/country=DE", "t/country=__HIVE_DEFAULT_PARTITION__/shop=007/0.parquet"]):
        assert read(source, features=["shop"]).select("country", "shop").rows() == [("DE", "a/b"), (None, "007")]


def test_nested_fields_are_named_with_dots(read):
    rows = [
        {"user": {"id": 2**53 + 1}, "device": {"os": {"name": "iOS"}, "kind": "phone"}, "click": 1},
        {"user": None, "device": {"os": None, "kind": "tv"}, "click": 0},
    ]
    pl.DataFrame(rows).write_parquet("log.parquet")
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    for source in (lines, "\n" + lines.replace("null", "NaN"), "log.parquet", pa.Table.from_pylist(rows)):
        frame = read(source, columns={"device": "device.kind"}, features=["device.os.name"])
        assert frame.select("user", "device", "device.os.name").rows() == [
            (str(2**53 + 1), "phone", "iOS"),
            (None, "tv", None),
        ]


@pytest.mark.parametrize(
    "written",
    [
        '["café","b c"]',
        '["caf\\u00e9", null, "b c"]',
        "['café', None, 'b c']",
        "['café' 'b c']",
        "array(['café', 'b c'], dtype=object)",
        "('café', 'b c')",
        "[café, b c]",
        "WrappedArray(café, b c)",
        '{café,NULL,"b c"}',
        "ARRAY['café','b c']",
    ],
)
def test_lists_as_databases_write_them(read, written):
    frame = read(pl.DataFrame({"tags": [written, "[ 1 22]", "{}", "(not set)"], "click": 0}), multi=["tags"])
    assert frame["tags"].to_list() == ["café\x1fb c", "1\x1f22", None, "(not set)"]
    assert multi_text(written, LogConfig()) == "café\x1fb c"


def test_instants_in_parquet_ignore_the_stated_zone(read):
    for zone, options in [(None, {"use_deprecated_int96_timestamps": True, "store_schema": False}), ("+05:30", {})]:
        table = pa.table({"time": pa.array([MARCH_14], pa.timestamp("us", zone)), "click": [1]})
        pq.write_table(table, "log.parquet", **options)
        assert read("log.parquet", time_zone="Asia/Tokyo")["time"].to_list() == [MARCH_14]
    assert read(table)["time"].to_list() == read(table.to_pandas())["time"].to_list() == [MARCH_14]


ODD_COLUMNS = {
    "zone": pa.array([0, 1], pa.timestamp("us", "+05:30")),
    "far": pa.array([2**62, 1], pa.timestamp("ms")),
    "wide": pa.array([Decimal(1), None], pa.decimal256(76, 38)),
    "uuid": pa.array([b"x" * 16] * 2, pa.uuid()),
    "bytes": pa.array([[b"\xff"], None]),
    "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
}


def test_an_unused_column_never_stops_a_run(read):
    table = pa.table({"click": [1, 2], **ODD_COLUMNS})
    pq.write_table(table, "log.parquet")
    odd = {"period": pd.period_range("2026-01", periods=2, freq="M"), "complex": [1j, 2j], "mixed": [1e300, "\ud83d"]}
    mixed_json = b'{"click": 1, "x": [1], "y": "\xe9"}\n{"click": 2, "x": {"a": Infinity}}\n'
    for source in ("log.parquet", table, pd.DataFrame({"click": [1, 2], **odd}), mixed_json):
        assert read(source, skip_bad_rows=True)["click"].to_list() == [1]
    with open_log(table.slice(0, 1), LogConfig()) as log:
        assert len(log.sources()[0].digest) == 32


def test_half_precision_keeps_its_fractions(read):
    table = pa.table({"click": [0, 1], "x": np.array([1.5, 0.25], np.float16)})
    pq.write_table(table, "log.parquet")
    for source in ("log.parquet", table, table.to_pandas()):
        assert read(source, numeric=["x"])["x"].to_list() == [1.5, 0.25]
        assert read(source, features=["x"])["x"].to_list() == ["1.5", "0.25"]


def test_a_stream_of_events_is_named(read):
    with pytest.raises(UserError, match=r"stream of separate.*'event_type'.*\[log.clicks\]"):
        read("ad,event_type\na,impression\na,click\n", options={"need": ["click"]})


@pytest.mark.parametrize("rows", [49, 98, 103, 107, 161, 500])
def test_a_flat_weight_or_price_keeps_its_role(rows):
    """With some of these numbers of rows, a share of all of them is rounded to just under 1."""
    log = pl.DataFrame({"ad": [f"a{row % 3}" for row in range(rows)], "click": 0, "weight": 10.0, "price": 0.5})
    with open_log(log, LogConfig()) as opened:
        assert {"weight", "price"} <= {*opened.columns}
