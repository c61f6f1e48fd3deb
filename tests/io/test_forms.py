"""A file as people really save it gives the same rows as a clean one."""

import gzip
import io
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from clickwise.io import json_lines
from clickwise.schema.roles import SIDEBAR

HEADER = ["time", "user", "ad", "query", "position", "click", "dwell"]
ROWS = [
    ["2026-03-14T15:30:00Z", "42", "007", "null", "ML-1", "1", "12.5"],
    ["2026-03-14T15:30:00Z", "42", "9007199254740993", "null", "SB-2", "0", ""],
    ["2026-03-14T15:31:00Z", "", "7", "安い ブーツ", "ML-1", "0", ""],
]
T0 = int(datetime(2026, 3, 14, 15, 30, tzinfo=UTC).timestamp())


def text(rows=(HEADER, *ROWS), separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = text()


def test_the_clean_file(read):
    assert read(CLEAN).to_dict(as_series=False) == {
        "time": [T0 * 10**6, T0 * 10**6, (T0 + 60) * 10**6],
        "position": [1, SIDEBAR + 2, 1],
        "user": ["42", "42", None],
        "ad": ["007", "9007199254740993", "7"],
        "query": ["null", "null", "安い ブーツ"],
        "click": [1, 0, 0],
        "dwell": [12.5, None, None],
        "_row": [0, 1, 2],
        "_opens_page": [True, False, True],
    }


FORMS = {
    "semicolons and decimal commas": text(separator=";").replace("12.5", "12,5"),
    "quoted decimal commas": CLEAN.replace("12.5", '"12,5"'),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "spaces after commas": text(separator=", "),
    "bom": "\ufeff" + CLEAN,
    "crlf": text(end="\r\n"),
    "cr": text(end="\r").encode(),
    "no last newline": CLEAN.rstrip(),
    "blank last line": CLEAN + "\n\n",
    "blank rows": "\n" + text(end="\n\n") + ",,,,,,\n  \n",
    "title": "Clicks\nExported 2026-03-15, by Ana\n\n" + CLEAN,
    "padded title": "Ad report,,,,,,\n,,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + text(separator=";"),
    "repeated header": text([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "header case and spaces": text(
        [[" Timestamp", "User ID", "adId", "QUERY ", "Pos", "is_click", "Dwell (s)"], *ROWS]
    ),
    "reordered columns": text(row[::-1] for row in (HEADER, *ROWS)),
    "all quoted": text([f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)),
    "trailing separators": text(end=",\n"),
    "dwell in ms": CLEAN.replace("dwell", "play_time_ms").replace("12.5", "12500"),
    "dwell on an unclicked row": CLEAN.replace(",0,\n", ",0,-1\n"),
    "ids through pandas": CLEAN.replace(",42,", ",42.0,"),
    "database nulls": CLEAN.replace("Z,,", "Z,\\N,"),
    "loose positions": CLEAN.replace("ML-1", "ml1", 1).replace("ML-1", "1").replace("SB-2", "sb 2"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": text(separator="\t").encode("utf-16-be"),
    "a footer": CLEAN + "\nReport made on 15 March\n(3 rows)\n",
    "a long title": "".join(f"Filter {n}: all\n" for n in range(80)) + CLEAN,
    "latin-1 in an unused column": text(end=",caf#\n").encode().replace(b"#", b"\xe9"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "json lines": "\n\n".join(json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v}) for row in ROWS),
    **{
        f"labels {no}/{yes}": CLEAN.replace(",0,", f",{no},").replace(",1,", f",{yes},")
        for no, yes in [("-1", "1"), ("false", "true"), ("No", "YES"), ("0.0", "1.0")]
    },
}


@pytest.mark.parametrize("memory", [2 << 30, 2000])
@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form, memory):
    assert_frame_equal(read(FORMS[form], options={"memory": memory}), read(CLEAN))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.encode("shift_jis"), {"encoding": "shift_jis"}),
        (text(ROWS, "\t"), {"header": HEADER}),
        (text(separator="^"), {"separator": "^"}),
        (CLEAN.replace("12.5", "12500"), {"dwell_unit": "ms"}),
        (CLEAN.replace("Z,,", "Z,0,"), {"unknown": {"user_id": [0]}}),
        (CLEAN.replace("user", "who"), {"columns": {"user": "Who"}}),
    ],
)
def test_forms_that_need_a_setting(read, content, settings):
    assert_frame_equal(read(content, **settings), read(CLEAN))


@pytest.mark.parametrize(
    "settings",
    [
        {"separator": ";", "decimal": ",", "columns": {"time": "when", "user": "who"}, "time_format": "%d.%m.%Y %H:%M"},
        {"encoding": "cp1252", "columns": {"dwell": "stay"}, "dwell_unit": "ms"},
        {"encoding": "utf-16", "header": ["click", "ad", "x"], "time_format": "ms", "time_zone": "Asia/Tokyo"},
    ],
)
def test_the_settings_of_one_log_read_a_later_one_of_another_form(read, settings):
    assert_frame_equal(read(CLEAN, **settings), read(CLEAN))


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        *((time, {}) for time in (T0, T0 * 10**3, T0 * 10**6, T0 * 10**9, f"{T0}.0", 20260314153000)),
        *((f"2026-03-14{clock}", {}) for clock in ("T15:30:00", " 15:30", "T16:30:00.000+01:00", " 10:30:00-05")),
        *((time, {}) for time in ("2026-03-14 15:30:00 UTC", "2026/3/14 15:30", "14.03.2026 15:30", "14/03/26 15:30")),
        *((time, {}) for time in ("3/14/2026 3:30:00 PM", "14 Mar 2026 15:30", '"March 14, 2026 15:30"')),
        ("2026-03-14 16:30:00", {"time_zone": "Europe/Berlin"}),
        ("2026-03-14 15:30:00Z", {"time_zone": "Europe/Berlin"}),
        ("26031421", {"time_format": "%y%m%d%H", "time_zone": "Asia/Kolkata"}),
        ("46095.645833333", {"time_format": "excel"}),
    ],
)
def test_times(read, written, settings):
    assert read(f"time,click\n{written},1\n", **settings)["time"].to_list() == [T0 * 10**6]


def test_a_late_row_settles_the_order_of_day_and_month(read):
    frame = read("time,click\n" + "03/04/2026,0\n" * 30 + "03/14/2026,1\n", options={"memory": 6400})
    assert frame["time"][0] == datetime(2026, 3, 4, tzinfo=UTC).timestamp() * 10**6


@pytest.mark.parametrize(
    ("written", "settings", "expected"),
    [
        (["1,234", "2,5", "1.234,5"], {}, [1.234, 2.5, 1234.5]),
        (["1,234", "2.5", "$1,234.50"], {}, [1234, 2.5, 1234.5]),
        (["1.234", "7"], {}, [1.234, 7]),
        (["1.234", "7"], {"decimal": ","}, [1234, 7]),
        (["1.234", "7.5"], {"decimal": ","}, [1.234, 7.5]),
        (["1,234", "NA", "nan", "1 000"], {"decimal": "."}, [1234, None, None, 1000]),
        (["-1", "?", "3"], {"unknown": {"x": [-1, "?"]}}, [None, None, 3]),
    ],
)
def test_numbers(read, written, settings, expected):
    assert (
        read("x;click\n" + "".join(f"{x};0\n" for x in written), numeric=["x"], **settings)["x"].to_list() == expected
    )


@pytest.mark.parametrize("memory", [2 << 30, 640])
def test_quotes(read, memory):
    options = {"memory": memory}
    bare = ['55" tv', '"red" shoes', '"unclosed', "plain"]
    assert read("query\tclick\n" + "".join(f"{q}\t0\n" for q in bare), options=options)["query"].to_list() == bare
    quoted = read('query,click,ad\n"two\n\nlines, ""so""",1,\nb,0,\n', options=options)
    assert quoted["query"].to_list() == ['two\n\nlines, "so"', "b"]


def test_ids_keep_their_identity_in_every_container(read):
    table = pl.DataFrame({"user": [42, None, 7], "ad": [2**53 + 1, 2**53, 1], "click": [True, False, False]})
    table.write_parquet("log.parquet")
    sources = [
        *(table, table.lazy(), table.to_arrow(), table.to_pandas(), table.to_pandas().set_index("ad"), "log.parquet"),
        *(table.write_csv(), table.write_ndjson(), table.to_pandas().to_csv()),
        table.to_pandas().assign(user=pd.Series(["42", None, 7.0], dtype=object)),
        table.with_columns(user=pl.Series([Decimal("42.00"), None, Decimal(7)])),
        table.with_columns(user=pl.Series(["42", "", "7"], dtype=pl.Categorical)),
    ]
    for source in sources:
        assert read(source).select("user", "ad").rows() == [("42", str(2**53 + 1)), (None, str(2**53)), ("7", "1")]


def test_a_json_key_may_first_appear_late(read, monkeypatch):
    monkeypatch.setattr(json_lines, "_SURVEY_BYTES", 64)
    for usual in ('{"click": 0, "more": {"ad": 1}}\n', '{"click": 0, "an \\"odd\\" key": NaN}\n'):
        assert read(usual * 20 + '{"ad": 7, "click": 1}\n')["ad"].to_list() == [None] * 20 + ["7"]


def test_multiple_values(read):
    table = pl.DataFrame({"tags": [["a", "b c"], [], ["1"]], "click": 0})
    for source in (table, table.write_ndjson(), "tags,click\na| b c,0\n,0\n1,0\n"):
        assert read(source, multi=["tags"])["tags"].to_list() == ["a\x1fb c", None, "1"]
    assert read("tags;click\na,b c;0\n", multi=["tags"], multi_separator=" ")["tags"][0] == "a,b\x1fc"


def test_folders_globs_and_lists(read):
    Path("logs/_tmp").mkdir(parents=True)
    Path("logs/day2.csv").write_text(text([HEADER, *ROWS[:2]]))
    Path("logs/day3.csv").write_text("")
    pl.read_csv(io.StringIO(CLEAN), infer_schema=False).tail(1).drop("user").write_parquet("logs/day10.parquet")
    for clutter in ("_SUCCESS", "_tmp/day1.csv", "README.txt"):
        Path("logs", clutter).write_text("clutter\n")
    for source in ("logs", "logs/day*", ["logs/day2.csv", Path("logs/day10.parquet")]):
        assert_frame_equal(read(source), read(CLEAN))


def test_listed_features_keep_their_names(read):
    content = "Age,Rank,User ID,weight,click\n31,gold,u,-2,1\n"
    settings = {"numeric": ["age", "kilos"], "features": ["rank", "user_id"], "columns": {"kilos": "weight"}}
    row = read(content, **settings).drop("_row", "_opens_page").row(0, named=True)
    assert row == {"user": "u", "age": 31.0, "click": 1, "rank": "gold", "user_id": "u", "kilos": -2}
    assert "user" not in read("user,click\nu,1\n", columns={"user": ""}).columns


def test_merged_and_weighted_rows(read):
    frame = read("clicks,impressions,weight\n3,10,0.5\n0,,\n")
    assert frame.select("click", "impressions", "weight").rows() == [(3, 10, 0.5), (0, 1, 1)]


@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_stray_quotes_in_a_tsv_swallow_no_rows(read, memory):
    stray = 'click\tquery\tad\n1\t"red boots\ta\n0\tlamp\tb\n1\ttv 55"\tc\n'
    assert read(stray, options={"memory": memory})["query"].to_list() == ['"red boots', "lamp", 'tv 55"']
    quoted = 'click\tquery\tad\n1\t"two\nlines\tand\ttabs\ttoo"\ta\n0\tlamp\tb\n'
    assert read(quoted, options={"memory": memory})["query"].to_list() == ["two\nlines\tand\ttabs\ttoo", "lamp"]


def test_binary_uuids_equal_their_text(read):
    user = uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
    assert read(pl.DataFrame({"click": [1, 0], "user": [user.bytes, None]}))["user"].to_list() == [str(user), None]
