import sys

import pytest

from clickwise.cli import main


@pytest.fixture
def run(monkeypatch, capsys, caplog, tmp_path):
    """All that a command says, once its exit status is as expected. It runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("clickwise.system.progress.logger.handlers", [])
    caplog.set_level("INFO", "clickwise")

    def invoke(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["clickwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        said = "".join(capsys.readouterr())
        assert ended.value.code == status, said
        return said

    return invoke
