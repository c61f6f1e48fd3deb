"""Bad input gets one message that names the place, the cause and the remedy."""

import gzip
from pathlib import Path

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.schema.limits import MAX_COLUMNS, MAX_FIELD_LENGTH, MAX_LINE_BYTES, MAX_TERMS

FAULTS = {
    "JSON without an object": ('{"click": 1,\n"ad": "a"}\n', "no line that is a whole JSON object"),
    "label of 2": (
        "ad,click\na,0\n\nb,2\n",
        r"log.csv, row 2 \(line 4\), column 'click': '2' is not a label.*skip_bad",
    ),
    "label as a word": ("ad,click\na,maybe\n", "row 1.*'maybe' is not a label"),
    "no label": ("ad,click\na,\n", "row 1.*an empty value is not a label"),
    "three labels": ("ad,click\na,0\nb,-1\nc,1\n", "row 2.*both -1 and 0"),
    "line after a break": ('query,click\n"a\nb",0\nc,2\n', r"row 2 \(line 4\)"),
    "unreadable time": ("ts,click\n2026-01-01,0\nnoon,1\n", "row 2.*'ts': 'noon'.*time_format"),
    "impossible date": ("ts,click\n2026-02-30 10:00:00,0\n", "row 1.*time_format"),
    "no time": ("time,click\n,1\n", "row 1.*every row needs one"),
    "day or month": ("time,click\n03/04/2026 10:00,1\n", "row 1.*day or the month first.*time_format"),
    "both orders": ("time,click\n13/04/2026,1\n04/14/2026,1\n", "row 2.*time_format"),
    "mixed epochs": ("time,click\n1770000000,0\n1770000001,0\n1770000002000,1\n", "row 3.*mixed.*time_format"),
    "mixed epochs in ms": ("time_ms,click\n1770000000000,0\n1770000002,1\n", "row 2.*mixed"),
    "zero among dates": ("time,click\n1770000000,0\n0,1\n", "row 2.*no time at all"),
    "comment in json": ('# note\n{"click": 1}\n', "row 1.*not a JSON object"),
    "day numbers": ("time,click\n46095.64,0\n", 'time_format = "excel"'),
    "early click": ("time,click,click_time\n1770003600,1,1770000000\n", "row 1.*before the ad was shown"),
    "latin-1": ("query,click\na,0\ncafé,1\n".encode("latin-1"), "line 3.*not UTF-8.*encoding"),
    "latin-1 header": ("requête;clic\na;1\n".encode("latin-1"), "header is not UTF-8"),
    "unknown epoch": ("time,click\n639089000000000000,0\n", "row 1.*unit is not known.*time_format"),
    "whole day numbers": ("time,click\n46095,0\n46096,1\n", "unit is not known"),
    "months": ("time,click\n202603,0\n", "unit is not known"),
    "NaN weight": ("click,weight\n0,\n1,NaN\n", "row 2.*is no weight"),
    "NaN weight in a table": (pl.DataFrame({"click": 0, "weight": [None, float("nan")]}), "row 2.*is no weight"),
    "NaN weight in JSON": ('{"click": 0, "ad": NaN}\n{"click": 0, "weight": NaN}\n', "row 2.*is no weight"),
    "libsvm": ("1 3:1 17:0.5\n0 2:1\n", "libsvm.*named column"),
    "vowpal wabbit": ("-1 'id7|ad a7 |user u1\n1 |ad a2\n", "Vowpal Wabbit"),
    "avro": (b"Obj\x01\x04", "Avro"),
    "short row": ("click,ad,user\n0,a,\n1,b\n", r"row 2 \(line 3\) is short.*separator"),
    "short row and a quoted comma": ('click,ad,user\n0,"a,b",\n1,b\n', "row 2.*is short"),
    "short row and a blank one": ("click,ad\n0\n\n", "row 1.*is short"),
    "long row": ("click,ad\n0,a\n1,b,c\n0\n", "row 2.*is long"),
    "long first row": ("click,ad\n1,b,\n0,a\n", "row 1.*is long"),
    "negative weight": ("click,weight\n0,-1\n", "row 1.*'weight'.*negative"),
    "negative dwell": ("click,dwell\n1,-1\n", "row 1.*'dwell'.*negative.*unknown"),
    "infinity": ("click,bid\n1,inf\n", "row 1.*'bid'.*infinite"),
    "decimal or thousands": ('click,bid\n1,"1,234"\n', 'row 1.*decimal = ","'),
    "too many clicks": ("click,impressions\n3,2\n", "row 1.*more clicks than"),
    "row of totals": ("ad,click,impressions\n" + "a,1,20\n" * 5 + "all,5,100\n", "row 6.*row of totals"),
    "position": ("click,position\n1,top\n", "row 1.*'top' is not a position"),
    "spreadsheet id": ("click,ad\n1,1.00001E+18\n", "row 1.*lost digits"),
    "float id": (pl.DataFrame({"ad": [1.0, 2.0**60], "click": 0}), "the table, row 2, column 'ad'.*lost digits"),
    "list as an id": (pl.DataFrame({"ad": [[1]], "click": 0}), "row 1.*`multi`"),
    "two columns alike": ("click,ad,ad\n1,a,b\n", "more than one column named like 'ad'"),
    "no header": ("1,5,x\n0,6,y\n", "no header.*header = "),
    "empty": (b"", "log.csv is empty"),
    "header alone": ("ad,click\n", "log.csv is empty"),
    "empty table": (pl.DataFrame(schema={"click": pl.Int8}), "the table is empty"),
    "missing file": ("nowhere.csv", "no file nowhere.csv"),
    "cut gzip": (gzip.compress(b"ad,click\n" + b"a,1\n" * 99)[:-9], "Cannot read log.csv"),
    "cut parquet": (b"PAR1 and no more", "Cannot read log.csv"),
    "workbook": (b"PK\x03\x04....", "workbook"),
    "broken json": ('{"click": 1}\n{"click": \n', r"row 2 \(line 2\) is not a JSON object"),
    "not a table": (3, "not int"),
    "columns": ("click," * MAX_COLUMNS + "ad\n", "limit of 2,000 columns"),
    "field length": (f"click,ad\n1,{'a' * (MAX_FIELD_LENGTH + 1)}\n", "row 1.*limit of 32,768 characters"),
    "terms": (f"click,query\n1,{'a ' * (MAX_TERMS + 1)}\n", "row 1.*limit of 2,000 terms"),
    "line length": (f"click,ad\n1,{'a' * 2 * MAX_LINE_BYTES}\n", "limit of 8 MB"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(read, fault):
    source, message = FAULTS[fault]
    with pytest.raises(UserError, match=message):
        read(source)


def test_mixed_epoch_units_are_seen_across_batches(read):
    with pytest.raises(UserError, match=r"row 31 .*mixed"):
        read("time,click\n" + "1770000000000,0\n" * 30 + "1770000000,0\n", options={"memory": 640})


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"need": ["user"]}, {}, "no column 'user'.*--column user=NAME"),
        ({"need": ["user"]}, {"columns": {"user": "whoo"}}, "no column 'whoo'. Did you mean 'who'"),
        ({}, {"numeric": ["scor"]}, "no column 'scor'. Did you mean 'score'"),
        ({"keep": ["x"]}, {}, "no column 'x'"),
        ({"baseline": "score"}, {}, "row 1.*'score'.*not a probability"),
    ],
)
def test_needed_columns(read, options, settings, message):
    with pytest.raises(UserError, match=message):
        read("who,click,score\nu,1,1.5\n", options=options, **settings)


def test_bad_rows_are_skipped_counted_and_written_aside(read, caplog):
    frame = read("ad,click,note\na,1,x\nb,2,y\nc\nd,0,z\n", skip_bad_rows=True)
    assert frame.select("ad", "_row").rows() == [("a", 0), ("d", 1)]
    aside = pl.read_csv(Path("log.csv.bad-rows.csv"))
    assert aside.select("row", "column", "record").rows() == [
        (2, "click", '{"ad":"b","click":"2","note":"y"}'),
        (3, None, "c"),
    ]
    assert "Skipped 2 bad rows" in caplog.text


def test_an_ambiguous_file_is_not_skipped_away(read):
    with pytest.raises(UserError, match="day or the month"):
        read("time,click\n03/04/2026,1\n", skip_bad_rows=True)
