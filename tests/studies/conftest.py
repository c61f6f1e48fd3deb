import pytest
from click.testing import CliRunner

from clickwise.cli import app


@pytest.fixture
def run():
    """A command's output. A user's mistake is raised."""

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


@pytest.fixture(scope="session")
def log_file(early_log, tmp_path_factory):
    early_log.write_parquet(path := tmp_path_factory.mktemp("log") / "early.parquet")
    return path
