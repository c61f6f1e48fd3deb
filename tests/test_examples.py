import runpy

import polars as pl
import pytest

import clickwise
from benchmarks.cases import EXAMPLES, PUBLIC, file_case, public_settings


def test_the_walkthrough_runs(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(request.config.rootpath / "examples/walkthrough.py"))
    assert clickwise.load("model").id == names["model"].id and (tmp_path / "report/report.html").exists()
    assert len(names["page"]["ads"]) == 2 and "RIG: 0.1" in capsys.readouterr().out


@pytest.mark.parametrize("name", sorted(file.stem for file in EXAMPLES.glob("*.toml")))
def test_each_settings_file_is_valid_and_belongs_to_a_benchmark(name, tmp_path):
    assert name in PUBLIC and public_settings(name, tmp_path).listed


def test_a_benchmark_gives_each_row_the_vector_of_its_ad(tmp_path):
    vectors = pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Float32, 2))
    pl.DataFrame({"ad": ["a", "b"], "vector": vectors}).write_parquet(tmp_path / "market_vectors.parquet")
    log = pl.DataFrame({"ad": list("bcab"), "list_price": 1.0, "rating": 2.0, "click": [0, 1, 0, 1]})
    log.write_parquet(tmp_path / "log.parquet")
    case = file_case("market", [tmp_path / "log.parquet"], public_settings("market_vectors", tmp_path))
    assert pl.concat([case.early, case.later])["vector"].to_list() == [[3, 4], None, [1, 2], [3, 4]]
    assert case.config.log.vectors == ("vector",)
