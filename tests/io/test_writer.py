import csv
from pathlib import Path

import polars as pl
import pytest

from clickwise.io.writer import write_table

FORMULAS = ["=1+1", "+a", "-a", "@a", "'=a", "''-1"]
TEXTS = [*FORMULAS, "-1", "'tis", "007", "null", '<script>"a,\nb"', "靴", None]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out"])
def test_what_we_write_reads_back(read, name):
    write_table(pl.LazyFrame({"ad": TEXTS, "query": TEXTS, "click": 0}), Path(name))
    frame = read(name)
    assert frame["ad"].to_list() == frame["query"].to_list() == TEXTS


def test_formulas_stay_text(tmp_path):
    write_table(pl.DataFrame({"=name": FORMULAS, "tags": [[text] for text in FORMULAS]}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert list(csv.reader(file)) == [["'=name", "tags"], *(["'" + text] * 2 for text in FORMULAS)]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(pl.exceptions.InvalidOperationError):
        write_table(pl.LazyFrame({"a": ["x"]}).cast(pl.Int8), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
