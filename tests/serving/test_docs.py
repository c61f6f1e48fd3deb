"""The docs' examples that need a server, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import clickwise
from clickwise.serving.http.metrics import Metrics
from clickwise.simulate import Scenario, simulate
from tests.docs import DOCS, blocks
from tests.serving.traffic import clean_environment, events_of

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed.")


def run_shell(script, server, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = clean_environment(PATH=path, CLICKWISE_ADMIN_TOKEN="for-admins", no_proxy="*")
    if server:
        script = script.replace("localhost:8000", f"127.0.0.1:{server.http.base_url.port}")
    script = script.replace("curl -sS", "curl -sS --fail-with-body")
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder(model_path, tmp_path):
    (tmp_path / "model").symlink_to(model_path)
    ads = "ad,advertiser,keyword,title,bid\na1,v1,boots,Cheap boots,0.8\na2,v2,cheap boots,Boots,0.5\n"
    (tmp_path / "ads.csv").write_text(ads)
    return tmp_path


@needs_curl
def test_the_curl_examples_get_replies_like_those_shown(folder, start_server):
    start, *examples = blocks("serving.md", "sh")
    server = start_server(*start.split()[2:]).ready()
    replies = [run_shell(example, server, folder) for example in examples if example.startswith("curl")]
    shown = blocks("serving.md", "json")
    assert len(replies) > len(shown) > 0
    assert [json.loads(reply).keys() for reply in replies[: len(shown)]] == [json.loads(one).keys() for one in shown]
    assert [ad["ad"] for ad in json.loads((folder / "page.json").read_text())["ads"]] == ["a1"]
    assert '"advertiser":"v1"' in run_shell(*blocks("auction.md", "sh"), server, folder)
    assert "spend" in pl.read_csv(folder / "march.csv").columns
    assert json.loads(run_shell(blocks("operations.md", "sh")[-1], server, folder)) == {"deleted": "u1"}


@needs_curl
def test_the_recipe_from_shadow_to_promotion(folder, start_server, newer_model, events):
    newer_model.save(folder / "new")
    recipe = (DOCS / "operations.md").read_text().partition("## From shadow to A/B")[2]
    shadow, test, promotion = re.findall(r"^```sh\n(.*?)^```", recipe, re.DOTALL | re.MULTILINE)[:3]
    start, shadow = shadow.split("\n", 1)
    server = start_server(*start.partition("#")[0].split()[2:]).ready()
    priced = [event | {"pclick": 0.05} if event["type"] == "page" else event for event in events]
    server.events(priced[: len(events) // 2])
    assert "better than pclick" in run_shell(shadow, server, folder)
    begin, judge = test.split("# Some days later:")
    run_shell(begin, server, folder)
    server.events(priced[len(events) // 2 :])
    assert "The split is as asked" in run_shell(judge, server, folder)
    assert json.loads(run_shell(promotion, server, folder).splitlines()[0])["model"] == newer_model.id


@needs_curl
def test_the_daily_cycle_swaps_in_an_updated_model(tmp_path, start_server):
    log = simulate(Scenario(users=400, days=4, end=(now := datetime.now(UTC)))).drop("truth")
    is_early = pl.col("time") < now - timedelta(days=1)
    clickwise.train(log.filter(is_early)).save(tmp_path / "models/first")
    (link := tmp_path / "models/current").symlink_to("first")
    server = start_server("models/current").ready()
    server.events(events_of(log.filter(~is_early)))
    run_shell(blocks("operations.md", "sh")[0], server, tmp_path)
    assert link.readlink().name != "first" and server.call("GET", "/v1/model")["model"] == clickwise.load(link).id


@needs_curl
def test_the_tutorial_ends_in_a_charged_click(tmp_path, start_server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("tutorial.md", "python"), {})
    init, train, serve, *calls = blocks("tutorial.md", "sh")
    assert "model/report.html" in run_shell(init + train, None, tmp_path)
    run_shell("".join(calls), server := start_server(*serve.split()[2:]).ready(), tmp_path)
    price = json.loads((tmp_path / "page.json").read_text())["ads"][0]["price"]
    assert price > 0 and str(price) in json.dumps(server.spend())


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_python_example_runs(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    exec(*blocks("serving.md", "python"), {})
    assert "pclick" in capsys.readouterr().out


def test_every_metric_to_alert_on_exists(engine, events):
    engine.events(events[:5])
    table = (DOCS / "operations.md").read_text().partition("| Alert when")[2]
    names, text = re.findall(r"`(\w+)`", table), Metrics(engine).text().decode()
    assert names and [name for name in names if f"# TYPE clickwise_{name} " not in text] == []
