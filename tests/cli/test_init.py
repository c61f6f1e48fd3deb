import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import clickwise
from clickwise.cli import app
from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def proposed(folder):
    return tomllib.loads((folder / "clickwise.toml").read_text(encoding="utf-8"))["log"]


def test_the_proposal_for_kuairand_trains_unedited(run, shared_data, tmp_path):
    log = shared_data / "kuairand_late.csv.gz"
    said = run("init", log)
    assert "66,749" in said and "long_view: looks like an outcome" in said
    settings = proposed(tmp_path)
    assert (settings["features"], settings["numeric"]) == (["tab"], ["duration_ms"])
    assert settings["columns"]["dwell"] == "play_time_ms"
    run("train", log, "--config", "clickwise.toml", "--model", "lr", "-o", "model")
    assert (tmp_path / "model" / "report.html").is_file()


@pytest.mark.parametrize(
    ("example", "file", "some_fields"),
    [
        ("kuairand", "kuairand_late.csv.gz", {"user", "ad", "topic", "tab", "duration_ms"}),
        ("kdd2012", "kdd2012_track2.tsv.gz", {"query", "user", "depth"}),
        ("criteo", "criteo.tsv.gz", {"I13", "C26"}),
        ("avazu", "avazu.csv.gz", {"user", "ad", "C21"}),
        ("open_bandit", "open_bandit_random.csv.gz", {"ad", "user_feature_3"}),
    ],
)
def test_real_files_train_from_the_examples(run, shared_data, example, file, some_fields):
    run("train", shared_data / file, "--config", EXAMPLES / f"{example}.toml", "-o", "model")
    assert some_fields <= {*clickwise.load("model").layout.fields}


def test_health(run):
    hours = [0, 0, 1, 9] * 150
    users = ["guest"] * 300 + [f"u{number}" for number in range(240)] + [None] * 60
    rows = {"ts": [1_767_225_600 + 3600 * hour for hour in hours], "who": users, "clicked": [1, 0, 0, 0] * 150}
    pl.DataFrame(rows).write_csv("log.csv")
    said = run("init", "log.csv", "--column", "user=who")
    for fact in (
        "600 on",
        "2026-01-01 00:00 UTC to 2026-01-01 09:00 UTC",
        "1 of over an hour; the longest is 8.0 hours",
        "25.00%",
        "241; 10.0% of rows have none",
        "'guest' has 50.0% of all rows",
        "352 rows repeat another",
        "clickwise train log.csv --config clickwise.toml",
    ):
        assert fact in said


def test_health_says_how_much_a_robot_is_discounted(run):
    users = [f"u{number % 300}" for number in range(900)] + ["robot"] * 100
    clicks = [number % 9 == 0 for number in range(900)] + [True] * 100
    pl.DataFrame({"user": users, "ad": [*range(900), *[7] * 100], "click": clicks}).write_csv("log.csv")
    assert "Discounted 10.00% of impressions and 50.00% of clicks, in 100 rows" in run("init", "log.csv")


def test_a_log_that_needs_a_setting(run, tmp_path):
    (tmp_path / "log.csv").write_text("click;query\n1;café\n0;thé\n", encoding="cp1252")
    with pytest.raises(UserError, match=r"not UTF-8.*--config"):
        run("init", "log.csv")
    assert not (tmp_path / "clickwise.toml").exists()
    (tmp_path / "first.toml").write_text('[log]\nencoding = "cp1252"\n')
    run("init", "log.csv", "--config", "first.toml")
    assert proposed(tmp_path)["encoding"] == "cp1252"


def test_settings_are_not_overwritten_by_way_of_a_missing_folder(run, tmp_path):
    (tmp_path / "log.csv").write_text("ad,click\na,1\nb,0\n")
    with pytest.raises(UserError, match="exists"):
        run("init", "log.csv", "-o", "absent/../log.csv")


def test_settings_are_never_overwritten(run, tmp_path):
    (tmp_path / "log.csv").write_text("click\n1\n0\n")
    (tmp_path / "clickwise.toml").write_text("# mine\n")
    with pytest.raises(UserError, match="exists"):
        run("init", "log.csv")
    assert (tmp_path / "clickwise.toml").read_text() == "# mine\n"


@pytest.fixture
def marketplace():
    rng, count = np.random.default_rng(0), 4000
    ad, page = rng.integers(0, 60, count), np.arange(count) // 4
    columns = {
        "ts": 1_767_225_600 + 60 * page,
        "session_id": page // 3,
        "product_id": ad,
        "Customer ID": ad % 9,
        "query": [f"q{number % 20}" for number in page],
        "tag": rng.choice(["sale", "new", "eco"], count),
        "grid_position": np.arange(count) % 4 + 1,
        "price": rng.uniform(5, 90, 60).round(2)[ad],
        "embedding": [",".join(f"{x:.3f}" for x in vector) for vector in rng.normal(size=(60, 6))[ad]],
        "clicked": rng.random(count) < 0.1,
    }
    return pl.DataFrame(columns)


def test_guesses_are_checked_against_the_values(run, tmp_path, marketplace):
    marketplace.write_csv("log.csv")
    said, settings = run("init", "log.csv"), proposed(tmp_path)
    assert (settings["features"], settings["numeric"], settings["vectors"]) == (["tag"], ["price"], ["embedding"])
    expected = {
        "position": "grid_position",
        "session": "session_id",
        "advertiser": "Customer ID",
        "user": "",
        "topic": "",
    }
    assert expected.items() <= settings["columns"].items()
    assert all(f"Unsure     '{name}'" in said for name in ("price", "tag", "Customer ID", "grid_position"))
    run("train", "log.csv", "--config", "clickwise.toml", "-o", "model")
    assert {"user", "price", "tag"} <= {*clickwise.load("model").layout.fields}


@pytest.mark.parametrize("numeric", [[], ["price"]])
def test_a_products_price_is_no_revenue(marketplace, numeric):
    log = marketplace.with_columns(experiment=pl.col("session_id") % 2)
    model = clickwise.train(log[:2000], numeric=numeric, model="lr")
    arm, priced = (
        model.evaluate(each).metrics["experiments"]["0"] for each in (log, log.with_columns(click_price=0.2))
    )
    assert arm["revenue_per_page"]["value"] is None
    assert priced["revenue_per_page"]["value"] == pytest.approx(0.2 * arm["click_yield"]["value"])


def test_price_as_a_feature_goes_through_the_auction_and_the_journal(marketplace, tmp_path):
    model = clickwise.train(marketplace.drop("Customer ID"), numeric=["price"])
    with Engine(model, data=tmp_path / "data") as engine:
        reply = engine.auction({"ads": [{"ad": 1, "bid": 2, "price": 35.5}, {"ad": 2, "bid": 0.5}], "reserve": 0.3})
        engine.events({"events": [reply]})
    export(tmp_path / "log.parquet", data=tmp_path / "data", until="2100-01-01")
    costs = [ad["price"] for ad in reply["ads"]]
    assert all(0.3 <= cost <= 2 for cost in costs)
    rows = pl.read_parquet(tmp_path / "log.parquet")
    assert rows.select("price", "click_price").rows() == [(35.5, costs[0]), (None, costs[1])]
