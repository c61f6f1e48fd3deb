from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.errors import UserError
from clickwise.evaluation.metrics import measure
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig, OrderLog
from clickwise.serving import Engine
from clickwise.serving.export import export
from tests.serving.traffic import FAR, assert_same, events_of, request_of
from tests.training.shop import Shop, as_known

SALE = ["conversion", "conversion_time", "conversion_value"]


@pytest.fixture(scope="module")
def logs():
    shop = Shop(0, ads=60, users=3000, log_odds=-1.8)
    return shop.log(60_000, 14), shop.log(1500, 6, 14)


@pytest.fixture(scope="module")
def model(logs):
    return clickwise.train(logs[0], model="lr")


def scores(model, log, output="pconversion", **options):
    return model.predict(log, output=output, **options)


def events_with_sales(log, *earlier):
    events, sold = events_of(log.drop(*SALE, "truth", "true_value")), pl.concat([*earlier, log]).filter(conversion=1)
    sales = sold.filter(pl.col("conversion_time").is_between(log["time"][0], log["time"][-1]))
    sales = sales.select("page", "ad", type=pl.lit("conversion"), time="conversion_time", value="conversion_value")
    events += [sale | {"time": sale["time"].isoformat()} for sale in sales.to_dicts()]
    return sorted(events, key=lambda event: event["time"])


def test_late_sales_are_no_failures(logs):
    early, later = as_known(logs[0], logs[0]["time"][-1]), logs[1]
    model = clickwise.train(early, model="lr")
    assert early["conversion"].sum() < 0.72 * logs[0]["conversion"].sum()
    for frozen in (True, False):  # Going on, it hears of no sale of the training log's clicks.
        assert scores(model, later, frozen=frozen).mean() == pytest.approx(later["truth"].mean(), rel=0.08)
    assert np.corrcoef(scores(model, later), later["truth"])[0, 1] > 0.75
    assert np.median(scores(model, later, "conversion_value") / later["true_value"]) == pytest.approx(1, rel=0.1)
    assert model.report.metrics["conversions"]["delay"]["5"] == pytest.approx(1 - np.exp(-1), abs=0.05)


def test_no_score_uses_a_sale_before_its_time(logs, model):
    early, later = logs
    middle = later["time"][700]
    blind = clickwise.train(as_known(early, middle), model="lr")
    seen, unseen = scores(model, later), scores(blind, as_known(later, middle))
    assert np.array_equal(seen[:701], unseen[:701]) and not np.array_equal(seen, unseen)


def test_served_scores_equal_offline_ones_through_a_restart(logs, model, tmp_path):
    later, served = logs[1], []
    events = events_with_sales(later)
    for half in events[: len(events) // 2], events[len(events) // 2 :]:
        with Engine(model, data=tmp_path) as engine:
            for event in half:
                served += [engine.predict(request_of(event))] if event["type"] == "page" else []
                engine.events([event] * (1 + (event["type"] == "conversion")))
            spend = pl.DataFrame(engine.spend()["rows"])
    for output in model.outputs:
        assert_same([reply[output][0] for reply in served], scores(model, later, output))
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    exported, known = pl.read_parquet(tmp_path / "log.parquet"), as_known(later, later["time"][-1])
    assert exported.select(SALE).rows() == known.select(SALE).rows()
    assert spend["conversions"].sum() == known["conversion"].sum() > 0
    assert spend["conversion_value"].sum() == pytest.approx(known["conversion_value"].sum())


def test_an_export_and_an_order_table_carry_earlier_clicks_sales_to_update(logs, model, tmp_path):
    early, later = logs
    known = as_known(early, later["time"][0])
    blind, last = clickwise.train(known, model="lr"), later.tail(200).drop("click", "click_time", *SALE)
    expected = scores(clickwise.update(model, later), last)
    with Engine(blind, data=tmp_path) as engine:
        engine.events(events_with_sales(later, early))
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    assert_same(scores(clickwise.update(blind, tmp_path / "log.parquet"), last), expected)
    orders = pl.concat(logs).filter(conversion=1).select("page", "ad", time="conversion_time", value="conversion_value")
    orders.filter(pl.col("time") <= later["time"][0]).write_csv(path := tmp_path / "orders.csv")
    joined = clickwise.train(early.drop(SALE), model="lr", config={"log": {"conversions": {"path": str(path)}}})
    orders.write_csv(path)
    assert_same(scores(clickwise.update(joined, later.drop(SALE)), last), expected)


def test_an_order_goes_to_the_users_last_click_within_the_window(tmp_path):
    log = (
        "time,user,ad,click\n2026-03-01,u,a,1\n2026-03-02,u,a,1\n2026-03-03,u,a,0\n2026-03-03,v,a,1\n2026-03-06,u,a,1\n"
    )
    orders = "Order ID,Date,User,Ad,Amount\n1,2026-03-04,u,a,9\n1,2026-03-07,u,a,9\n2,2026-03-20,v,a,5\n"
    for name, content in ("log.csv", log), ("orders.csv", orders):
        (tmp_path / name).write_text(content)
    for window, values in (None, [None, 9, None, 5, None]), (7, [None, 9, None, None, None]):
        with open_log(
            tmp_path / "log.csv", LogConfig(conversions=OrderLog(path=str(tmp_path / "orders.csv"), window=window))
        ) as read:
            assert read.scan().collect()["conversion_value"].to_list() == values


def test_shards_saving_and_deletion_carry_them(logs, model, tmp_path):
    early, later = logs
    clickwise.train(early, model="lr", config={"shards": 2}, output=tmp_path / "model")
    sharded = clickwise.load(tmp_path / "model")
    np.testing.assert_allclose(scores(sharded, later, frozen=True), scores(model, later, frozen=True), rtol=0.03)
    buyer = early.filter(conversion=1)["user"].mode()[0]
    with Engine(sharded) as engine:

        def chance(user):
            return engine.predict({"user": user, "ads": [{"ad": "a1"}]})["pconversion"][0]

        assert chance(buyer) > chance("stranger")
        engine.forget(buyer)
        assert chance(buyer) == chance("stranger")


@pytest.mark.parametrize("without", [["click"], ["conversion_time", "page"], ["time", "click_time", "conversion_time"]])
def test_clicks_alone_are_enough(logs, without, tmp_path):
    early, later = (log.filter(click=1).drop(without) for log in logs)
    model = clickwise.train(early.head(9000))
    model.write_predictions(later, tmp_path / "scores.csv")
    found = pl.read_csv(tmp_path / "scores.csv")
    assert found.columns == ["pconversion", "conversion_value"]
    assert measure(later["conversion"].to_numpy(), np.ones(len(later)), found["pconversion"].to_numpy()).rig > 0.02
    with Engine(model) as engine, pytest.raises(UserError, match="clicks alone"):
        engine.auction({"ads": [{"ad": "a1", "bid": 1}]})


def test_a_report_has_the_return_on_spend(logs, model):
    later = logs[1]
    figures, known = model.evaluate(later).metrics["conversions"], as_known(later, later["time"][-1])
    assert figures["conversions"] == known["conversion"].sum()
    assert figures["return_on_spend"]["value"] == pytest.approx(
        known["conversion_value"].sum() / (0.5 * later["click"].sum())
    )
    assert figures["predicted_over_actual"]["low"] < 1 < figures["predicted_over_actual"]["high"]


def test_a_target_sets_the_bid_and_a_bid_caps_it(logs, model):
    ads = {
        "ad": ["a1", "a2", "a3"],
        "target_cpa": [20, None, 500],
        "target_roas": [None, "400%", None],
        "bid": [None, None, 0.4],
    }
    with Engine(model, ads=pl.DataFrame(ads).with_columns(keyword=pl.lit("boots"))) as engine:
        for request in {"query": "boots"}, {"ads": [{"ad": ad} for ad in ads["ad"]]}:
            page = engine.auction(request | {"time": (logs[1]["time"][0] + timedelta(1)).isoformat()})
            one, two, three = sorted(page["ads"], key=lambda ad: ad["ad"])
            assert one["bid"] == pytest.approx(20 * one["pconversion"]) and three["bid"] == 0.4
            assert two["bid"] == pytest.approx(two["pconversion"] * two["conversion_value"] / 4)
        assert engine.events([page]) == {"accepted": 1}
