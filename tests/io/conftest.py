import polars as pl
import pytest

from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig
from clickwise.system.settings import convert_settings


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read a source, or the contents of a file, into one canonical frame. Works in a folder of the test's own."""
    monkeypatch.chdir(tmp_path)

    def read(source, *, options=None, **settings):
        if isinstance(source, bytes) or (isinstance(source, str) and "\n" in source):
            (tmp_path / "log.csv").write_bytes(source if isinstance(source, bytes) else source.encode())
            source = "log.csv"
        with open_log(source, convert_settings(settings, LogConfig, "settings"), **(options or {})) as log:
            return pl.concat(log.chunks(1000))

    return read
