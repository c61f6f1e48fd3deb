import runpy

import clickwise


def test_the_walkthrough_runs(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(request.config.rootpath / "examples/walkthrough.py"))
    assert clickwise.load("model").id == names["model"].id and (tmp_path / "report/report.html").exists()
    assert len(names["page"]["ads"]) == 2 and "RIG: 0.1" in capsys.readouterr().out
