import gzip
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.io.leaks import refuse_leaks
from clickwise.io.propose import propose
from clickwise.io.reader import open_log
from clickwise.io.store import size_of
from clickwise.schema.config import LogConfig
from clickwise.system.settings import convert_settings

ROOT = Path(__file__).parents[2]
TABLE = pl.DataFrame({"ad": ["007", "b"], "click": [1, 0], "score": [0.5, 0.25], "note": [" x ", None]})


def config_in(path):
    return convert_settings(tomllib.loads(path.read_text())["log"], LogConfig, path.name)


def test_what_a_log_says_of_itself(tmp_path):
    TABLE.write_csv(tmp_path / "a.csv")
    TABLE.write_csv(tmp_path / "copy.csv")
    source = [tmp_path / "a.csv", tmp_path / "copy.csv", TABLE, pl.concat([TABLE[0], TABLE[1]]).lazy(), TABLE.reverse()]
    with open_log(source, LogConfig(), baseline="score", keep=["note"]) as log:
        assert (log.rows, log.columns, log.unused) == (10, ("ad", "click"), ("note",))
        assert log.scan().select("_baseline", "_kept:note").collect().rows()[:2] == [(0.5, " x "), (0.25, None)]
        assert [(source.first_row, source.rows) for source in log.sources()] == [(row, 2) for row in range(0, 10, 2)]
        first, copy, table, pieced, other = (source.digest for source in log.sources())
    assert first == copy and table == pieced != other


def test_reading_single_files_imports_neither_pandas_nor_arrow(tmp_path):
    TABLE.write_csv(tmp_path / "a.csv")
    TABLE.write_parquet(tmp_path / "b.parquet")
    script = (
        "import sys; from clickwise.schema.config import LogConfig; import clickwise.schema.values;"
        "assert 'polars' not in sys.modules; from clickwise.io.reader import open_log;"
        "list(open_log(sys.argv[1:], LogConfig()).chunks(1)); assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], check=True)


def test_s3(read, monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        for name in [name for name in os.environ if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY")]:
            monkeypatch.delenv(name)
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
            **dict.fromkeys(("AWS_ALLOW_HTTP", "AWS_EC2_METADATA_DISABLED"), "true"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        client = pytest.importorskip("boto3").client("s3", endpoint_url=environment["AWS_ENDPOINT_URL"])
        client.create_bucket(Bucket="logs")
        TABLE.write_parquet("a.parquet")
        client.put_object(Bucket="logs", Key="days/a.parquet", Body=Path("a.parquet").read_bytes())
        client.put_object(Bucket="logs", Key="days/_SUCCESS", Body=b"")
        for row, day in enumerate((2, 10)):
            client.put_object(Bucket="logs", Key=f"{day}.csv.gz", Body=gzip.compress(TABLE[row].write_csv().encode()))
        for url in ("s3://logs/days/a.parquet", "s3://logs/days/", "s3://logs/*/*.parquet", "s3://logs/*.csv.gz"):
            assert read(url).equals(read(TABLE))
        for key, rows in {"day2/country=DE/0_0": TABLE[0].drop("note"), "day10/country=FR/0_0": TABLE[1]}.items():
            rows.write_parquet("a.parquet")
            for folder in ("grown", "grown/_temporary"):
                client.put_object(Bucket="logs", Key=f"{folder}/{key}", Body=Path("a.parquet").read_bytes())
        client.put_object(Bucket="logs", Key="grown/day2_$folder$", Body=b"")
        assert read("s3://logs/grown").select("ad", "country").rows() == [("007", "DE"), ("b", "FR")]
        client.put_object(Bucket="logs", Key="grown/_delta_log/0.json", Body=b"{}")
        with pytest.raises(UserError, match="s3://logs/grown is a Delta table"):
            read("s3://logs/grown/")
        for url in ("s3://logs/none.csv", "s3://logs/none*.csv", "s3://logs/none/", "s3://none/a.parquet"):
            with pytest.raises(UserError, match=re.escape(url)):
                read(url)
    finally:
        server.stop()


def test_kuairand_outcomes_are_neither_proposed_nor_accepted(shared_data, tmp_path):
    path = shared_data / "kuairand_late.csv.gz"
    propose(path, tmp_path / "c.toml")
    assert config_in(tmp_path / "c.toml") == config_in(ROOT / "examples" / "kuairand.toml")
    for config in (LogConfig(features=("long_view",)), LogConfig(numeric=("play_time_ms",))):
        with open_log(path, config) as log, pytest.raises(UserError, match="determines"):
            refuse_leaks(log)


def test_short_strings_take_no_more_than_their_views():
    frame = pl.DataFrame({"short": ["a" * 12, None] * 500, "long": "a" * 13})
    assert size_of(frame) == pytest.approx(1000 * (16 + 16 + 13), abs=200)
